{% from "macros.yaml" import binding %}
{% set signing = "system:certificates.k8s.io:certificatesigningrequests" %}
# A kubelet asks for its first certificate with the bootstrap token, and renews it by itself.
{{ binding("system-bootstrap-node-bootstrapper", "system:node-bootstrapper", "Group", bootstrappers) }}
---
{{ binding("system-bootstrap-approve-node-client-csr", signing ~ ":nodeclient", "Group", bootstrappers) }}
---
{{ binding("system-bootstrap-node-renewal", signing ~ ":selfnodeclient", "Group", "system:nodes") }}
---
# Talos on a worker looks for the control plane there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:talos-nodes"}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
---
{{ binding("system:talos-nodes", "system:talos-nodes", "Group", "system:nodes") }}
