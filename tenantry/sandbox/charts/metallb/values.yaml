controller: {tolerations: []}
speaker: {tolerations: []}
