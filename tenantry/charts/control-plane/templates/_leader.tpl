{{/* The flags that the controller manager and the scheduler share. Takes the workload's name. */}}
{{- define "leader.flags" -}}
- --kubeconfig=/pki/{{ . }}.kubeconfig
- --authentication-kubeconfig=/pki/{{ . }}.kubeconfig
- --authorization-kubeconfig=/pki/{{ . }}.kubeconfig
# It starts before the API server, and would otherwise exit and be backed off.
- --authentication-skip-lookup=true
- --leader-elect=true
- --profiling=false
- --tls-min-version=VersionTLS13
{{- end }}

{{/* Their probes. Takes the port. */}}
{{- define "leader.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ . }}, scheme: HTTPS}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 120
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}, scheme: HTTPS}
  timeoutSeconds: 15
  failureThreshold: 8
{{- end }}
