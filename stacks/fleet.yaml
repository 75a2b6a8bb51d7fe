# An example. docs/first-site.md walks through making your own; docs/fields.md lists every field.
apiVersion: tenantry/v1
state: {backend: "s3://example-state", passphrase: {env: PULUMI_CONFIG_PASSPHRASE}}
management:
  kubeconfig: {env: MANAGEMENT_KUBECONFIG}
sites:
  dc1:
    kind: proxmox
    endpoint: https://pve.example.com:8006
    token: {env: PROXMOX_VE_API_TOKEN}
    caFile: pve-root-ca.pem
    vmidBase: 100000
    images: local
    bootDisks: local-lvm
    volumes: {type: zfspool, pool: "tank/tenants/{tenant}"}
    network: {bridge: vmbr0, cidr: 10.64.0.0/16, prefix: 24, vlanBase: 1000}
    firewall: {isolate: true}
defaults: {talos: 1.12.6, kubernetes: 1.34.3, dns: [10.0.0.53]}
