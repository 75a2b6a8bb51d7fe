{{- /* Each is JSON, and is printed as it is. */}}
{{- range .Values.objects }}
---
{{ . }}
{{- end }}
