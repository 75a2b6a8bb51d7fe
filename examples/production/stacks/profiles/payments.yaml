# What the development and the production cluster share. A change here goes to them in waves.
site: dc1
kubernetes: 1.33.4
tags: {owner: payments, costCenter: "4711"}
registries:
  harbor.example.com: {username: puller, password: {$secret: harbor}}
patches: ["@sysctls.yaml"]
pools:
  db:
    disks: [{name: data, size: 20Gi}]
    networks: [storage]
    labels: {node-role.kubernetes.io/database: ""}
addOns:
  payments:
    podSecurity: restricted
    manifests: ["@gateway.yaml"]
