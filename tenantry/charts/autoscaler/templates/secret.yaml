apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  config.json: {{ b64enc .Values.config | quote }}
  {{- range $name, $content := .Values.credentials }}
  {{ quote $name }}: {{ b64enc $content | quote }}
  {{- end }}
