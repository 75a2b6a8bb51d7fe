{{/* The Service of the API servers that a controller manager or a scheduler may use. Takes its minor version. */}}
{{- define "leader.service" -}}
api-server-{{ replace "." "-" . }}
{{- end }}

{{/* That Service's host name. Takes the root. */}}
{{- define "leader.host" -}}
{{ include "leader.service" .Values.minorVersion }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The flags that the controller manager and the scheduler share. Takes the root and the workload's name. */}}
{{- define "leader.flags" -}}
- --master=https://{{ include "leader.host" (first .) }}:6443
- --kubeconfig=/pki/{{ last . }}.kubeconfig
- --authentication-kubeconfig=/pki/{{ last . }}.kubeconfig
- --authorization-kubeconfig=/pki/{{ last . }}.kubeconfig
# Otherwise it exits, and is backed off, if the API server fails it once while it starts.
- --authentication-skip-lookup=true
- --leader-elect=true
- --profiling=false
- --tls-min-version=VersionTLS13
{{- end }}

{{/*
They count as healthy with no API server. So without this, new ones would replace those that work while no API
server of their version runs. Takes the root.
*/}}
{{- define "leader.wait" -}}
initContainers:
  - name: await-api-server
    image: {{ quote .Values.images.tenantry }}
    command:
      - tenantry-hosted
      - check-isolation
      - --host={{ include "leader.host" . }}
      - --allowed-port=6443
    {{- include "confined" .Values.resources.small | nindent 4 }}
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
