id: 1
site: dc1
controlPlane: {count: 3, cpu: 2, memory: 4Gi, disk: 20Gi}
pools:
  general: {count: 3, cpu: 4, memory: 8Gi, disk: 40Gi, labels: {example.com/tier: app}}
  metal: {addresses: [10.64.1.200]}
quota: {cpu: 32, memory: 96Gi}
