apiVersion: v1
kind: Secret
metadata:
  name: control-plane
data:
  {{- range $name, $content := .Values.files }}
  {{ quote $name }}: {{ b64enc $content | quote }}
  {{- end }}
