# A shop in three Hetzner locations, with eight machines of its own and a load balancer in each location.
apiVersion: v1
kind: Secret
metadata: {name: hcloud, namespace: shop}
stringData:
  credentials: planted-claudie-credential
---
apiVersion: claudie.io/v1beta1
kind: InputManifest
metadata:
  name: shop
spec:
  providers:
    - name: hcloud
      providerType: hetzner
      templates: {repository: "https://example.com/templates", tag: v0.9.0, path: hetzner}
      secretRef: {name: hcloud, namespace: shop}
    - name: names
      providerType: cloudflare
      secretRef: {name: cloudflare, namespace: shop}
  nodePools:
    dynamic:
      - name: control
        providerSpec: {name: hcloud, region: hel1, zone: hel1-dc2}
        count: 1
        serverType: cpx21
        image: ubuntu-24.04
      - name: web-eu
        providerSpec: {name: hcloud, region: hel1, zone: hel1-dc2}
        autoscaler: {min: 1, max: 4}
        serverType: cpx22
        image: ubuntu-24.04
        storageDiskSize: 0
        labels: {region: eu, release: 1.10}
      - name: web-us
        providerSpec: {name: hcloud, region: hil, zone: hil-dc1}
        autoscaler: {min: 1, max: 3}
        serverType: cpx21
        image: ubuntu-24.04
        storageDiskSize: 0
        labels: {region: us}
      - name: web-asia
        providerSpec: {name: hcloud, region: sin, zone: sin-dc1}
        count: 1
        serverType: cpx11
        image: ubuntu-24.04
        annotations:
          example.com/tags: '["web", "asia"]'
      - name: balancer
        providerSpec: {name: hcloud, region: hel1, zone: hel1-dc2}
        count: 1
        serverType: cpx11
        image: ubuntu-24.04
    static:
      - name: rack
        nodes:
          - {endpoint: 203.0.113.16, secretRef: {name: ssh, namespace: shop}}
          - {endpoint: 203.0.113.17, secretRef: {name: ssh, namespace: shop}}
          - {endpoint: 203.0.113.18, secretRef: {name: ssh, namespace: shop}}
          - {endpoint: 203.0.113.19, secretRef: {name: ssh, namespace: shop}}
          - {endpoint: 203.0.113.20, secretRef: {name: ssh, namespace: shop}, username: admin}
        labels: {region: eu}
      - name: database
        nodes:
          - {endpoint: 203.0.113.21, secretRef: {name: ssh, namespace: shop}}
          - {endpoint: 203.0.113.22, secretRef: {name: ssh, namespace: shop}}
          - {endpoint: 203.0.113.23, secretRef: {name: ssh, namespace: shop}}
        taints:
          - {key: example.com/database, value: "true", effect: NoSchedule}
  kubernetes:
    clusters:
      - name: shop
        version: v1.29.0
        network: 192.168.2.0/24
        pools:
          control: [control]
          compute: [web-eu, web-us, web-asia, rack, database]
  loadBalancers:
    roles:
      - {name: api, protocol: tcp, port: 6443, targetPort: 6443, targetPools: [control]}
      - {name: eu-http, protocol: tcp, port: 8080, targetPort: 30080, targetPools: [web-eu, rack]}
      - {name: eu-https, protocol: tcp, port: 8443, targetPort: 30443, targetPools: [web-eu, rack]}
      - {name: eu-quic, protocol: udp, port: 8443, targetPort: 30443, targetPools: [web-eu]}
      - {name: us-https, protocol: tcp, port: 8443, targetPort: 30443, targetPools: [web-us]}
      - name: asia-https
        protocol: tcp
        port: 8443
        targetPort: 30443
        targetPools: [web-asia]
        settings: {proxyProtocol: false, stickySessions: true}
    clusters:
      - name: lb-eu
        roles: [api, eu-http, eu-https, eu-quic]
        dns: {dnsZone: example.com, provider: names, hostname: eu}
        targetedK8s: shop
        pools: [balancer]
      - name: lb-us
        roles: [us-https]
        dns: {dnsZone: example.com, provider: names, hostname: us}
        targetedK8s: shop
        pools: [balancer]
      - name: lb-asia
        roles: [asia-https]
        dns: {dnsZone: example.com, provider: names, hostname: asia}
        targetedK8s: shop
        pools: [balancer]
