apiVersion: tenantry/v1
state: {backend: "s3://example-state", passphrase: {env: PULUMI_CONFIG_PASSPHRASE}}
management:
  kubeconfig: {env: MANAGEMENT_KUBECONFIG}
secrets:
  harbor: {env: HARBOR_PASSWORD, tenants: [payments-dev, payments-prod]}
  gateway-key: {env: PAYMENT_GATEWAY_KEY, tenants: [payments-dev, payments-prod]}
minimum: {talos: 1.12.6, kubernetes: 1.33.0}
runner:
  # Development goes first, on any night. Production follows on Tuesdays.
  canaries: [payments-dev]
  windows: ["daily 02:00-05:00 Europe/Berlin"]
  tenants:
    payments-prod: {windows: ["Tue 02:00-05:00 Europe/Berlin"]}
sites:
  dc1:
    kind: proxmox
    endpoint: https://pve.example.com:8006
    token: {env: PROXMOX_VE_API_TOKEN}
    dataDisks: [local-lvm]
    volumes: {type: dir, path: "/srv/tenants/{tenant}"}
    volumeClasses:
      fast: {type: dir, path: "/srv/nvme/{tenant}"}
    network: {bridge: vmbr0, cidr: 10.64.0.0/16, vlanBase: 1000}
    networks:
      storage: {bridge: vmbr1, cidr: 10.65.0.0/16, vlanBase: 2000, mtu: 9000}
    firewall: {isolate: true}
    tenants:
      payments-dev: {networks: [storage]}
      payments-prod: {networks: [storage], pci: [a4000], cpuTypes: [host]}
defaults: {talos: 1.12.6, dns: [10.0.0.53]}
