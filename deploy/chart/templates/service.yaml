apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {app.kubernetes.io/name: tenantry, app.kubernetes.io/instance: {{ toJson .Release.Name }}}
spec:
  selector: {app.kubernetes.io/name: tenantry, app.kubernetes.io/instance: {{ toJson .Release.Name }}}
  ports:
    - {name: http, port: 8470, targetPort: http}
    - {name: autoscalers, port: 8471, targetPort: autoscalers}
