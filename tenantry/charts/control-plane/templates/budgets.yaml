{{- range list "api-server" "controller-manager" "scheduler" "konnectivity" "signer" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ . }}
spec:
  # Neither a lone replica nor a broken one may hold up the drain of the operator's node.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: {{ . }}}
{{- end }}
