{{- with .Values.controller.name }}
# Gives the controller a name of this tenant's own, since the autoscaler says in TLS only what it dials.
apiVersion: v1
kind: Service
metadata:
  name: {{ splitList "." $.Values.controller.alias | first }}
spec:
  type: ExternalName
  externalName: {{ quote . }}
{{- end }}
