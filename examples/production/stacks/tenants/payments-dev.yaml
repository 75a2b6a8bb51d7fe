extends: payments
id: 1
tags: {stage: dev}
