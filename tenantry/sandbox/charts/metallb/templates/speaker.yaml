apiVersion: apps/v1
kind: DaemonSet
metadata: {name: metallb-speaker}
spec:
  selector: {matchLabels: {app: metallb-speaker}}
  template:
    metadata: {labels: {app: metallb-speaker}}
    spec:
      hostNetwork: true
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        {{- range .Values.speaker.tolerations }}
        - {{ toJson . }}
        {{- end }}
      containers: [{name: speaker, image: example.com/metallb-speaker}]
