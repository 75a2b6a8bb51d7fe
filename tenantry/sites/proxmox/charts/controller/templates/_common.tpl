{{- define "confined" -}}
resources: {{ toJson .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* Neither program has a setting for a CA, but both use Go's system roots. */}}
{{- define "trust" -}}
{{- if .Values.credentials.ca -}}
env:
  - {name: SSL_CERT_FILE, value: /etc/proxmox/ca.crt}
{{- end }}
{{- end }}
