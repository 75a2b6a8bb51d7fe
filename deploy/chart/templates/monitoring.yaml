{{- if .Values.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tenantry, app.kubernetes.io/instance: {{ toJson .Release.Name }}}
  endpoints:
    - port: http
      authorization:
        credentials: {name: {{ toJson .Values.secret }}, key: TENANTRY_API_TOKEN}
{{- end }}
{{- if .Values.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
