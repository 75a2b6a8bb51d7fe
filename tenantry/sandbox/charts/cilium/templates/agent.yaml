{{- /* Without kube-proxy, the agent cannot reach the API by its Service. */}}
{{- $api := required "k8sServiceHost is needed" .Values.k8sServiceHost }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium}
spec:
  selector: {matchLabels: {k8s-app: cilium}}
  template:
    metadata: {labels: {k8s-app: cilium}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers: [{name: agent, image: example.com/cilium}]
      volumes: [{name: cni, hostPath: {path: /etc/cni/net.d}}]
