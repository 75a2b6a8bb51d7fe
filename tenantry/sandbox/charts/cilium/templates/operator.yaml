apiVersion: apps/v1
kind: Deployment
metadata: {name: cilium-operator}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy: {rollingUpdate: {maxUnavailable: {{ eq (int .Values.operator.replicas) 1 | ternary "100%" "50%" }}}}
  selector: {matchLabels: {name: cilium-operator}}
  template:
    metadata: {labels: {name: cilium-operator}}
    spec:
      hostNetwork: true
      tolerations: {{ toJson .Values.operator.tolerations }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {name: cilium-operator}}}
      containers: [{name: operator, image: example.com/cilium-operator}]
