{% from "macros.yaml" import account, binding %}
{{ account("kube-proxy") }}
---
{{ binding("kube-proxy", "system:node-proxier", "ServiceAccount", "kube-proxy") }}
---
# The Service `kubernetes` works only once kube-proxy does, so it dials the endpoint itself.
apiVersion: v1
kind: ConfigMap
metadata: {name: kubeconfig-in-cluster, namespace: kube-system}
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: hosted
    contexts:
      - {name: hosted, context: {cluster: hosted, user: pod}}
    clusters:
      - name: hosted
        cluster:
          server: {{ endpoint }}
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - {name: pod, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: kube-proxy, tier: node}
  template:
    metadata:
      labels: {k8s-app: kube-proxy, tier: node}
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      serviceAccountName: kube-proxy
      tolerations: [{operator: Exists}]
      containers:
        - name: kube-proxy
          image: {{ images.kube_proxy | tojson }}
          command:
            - /usr/local/bin/kube-proxy
            - --kubeconfig=/etc/kubernetes/kubeconfig
            - --hostname-override=$(NODE_NAME)
            - --cluster-cidr={{ pod_subnet }}
            - --proxy-mode=nftables
            - --conntrack-max-per-core=0
            {% if has_public_links %}
            # It would serve NodePorts only on the Node's IP, which is the private one.
            - --nodeport-addresses=0.0.0.0/0
            {% endif %}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: kubeconfig, mountPath: /etc/kubernetes, readOnly: true}
            - {name: lib-modules, mountPath: /lib/modules, readOnly: true}
      volumes:
        - {name: kubeconfig, configMap: {name: kubeconfig-in-cluster}}
        - {name: lib-modules, hostPath: {path: /usr/lib/modules}}
