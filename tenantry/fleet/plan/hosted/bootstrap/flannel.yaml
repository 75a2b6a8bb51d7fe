{% from "macros.yaml" import account, binding %}
{{ account("flannel") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: flannel}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
{{ binding("flannel", "flannel", "ServiceAccount", "flannel") }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-flannel-cfg, namespace: kube-system}
data:
  net-conf.json: |
    {"Network": "{{ pod_subnet }}", "Backend": {"Type": "vxlan", "Port": 4789}}
  cni-conf.json: |
    {
      "cniVersion": "1.0.0",
      "name": "cbr0",
      "plugins": [
        {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
        {"type": "portmap", "capabilities": {"portMappings": true}}
      ]
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-flannel, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: flannel, tier: node}
  template:
    metadata:
      labels: {k8s-app: flannel, tier: node}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      serviceAccountName: flannel
      tolerations: [{operator: Exists}]
      # Talos has the CNI programs already.
      initContainers:
        - name: install-config
          image: {{ images.flannel | tojson }}
          command: [cp]
          args: [-f, /etc/kube-flannel/cni-conf.json, /etc/cni/net.d/10-flannel.conflist]
          volumeMounts:
            - {name: flannel-cfg, mountPath: /etc/kube-flannel/}
            - {name: cni, mountPath: /etc/cni/net.d}
      containers:
        - name: kube-flannel
          image: {{ images.flannel | tojson }}
          command: [/opt/bin/flanneld]
          args:
            - --kube-subnet-mgr
            - --ip-masq
            {% if has_public_links %}
            # It would take the link of the default route, which is the public one.
            - --iface-can-reach={{ first_node_address }}
            {% endif %}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: KUBERNETES_SERVICE_HOST, value: "{{ api_address }}"}
            - {name: KUBERNETES_SERVICE_PORT, value: "{{ api_port }}"}
          resources:
            requests: {cpu: 100m, memory: 50Mi}
          securityContext:
            capabilities: {add: [NET_ADMIN, NET_RAW]}
          volumeMounts:
            - {name: flannel-cfg, mountPath: /etc/kube-flannel/}
            - {name: run, mountPath: /run/flannel}
      volumes:
        - {name: flannel-cfg, configMap: {name: kube-flannel-cfg}}
        - {name: cni, hostPath: {path: /etc/cni/net.d}}
        - {name: run, hostPath: {path: /run/flannel}}
