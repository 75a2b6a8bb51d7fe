apiVersion: v2
name: hosted-endpoint
description: The address of a hosted control plane, and the rule that denies whatever no other rule allows
version: 1.0.0
