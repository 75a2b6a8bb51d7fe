apiVersion: v1
kind: Service
metadata:
  name: endpoint
  {{- with .Values.annotations }}
  annotations:
    {{- /* Helm drops the words <no value> from what it has rendered. */}}
    {{- range $name, $encoded := . }}
    {{ quote $name }}: {{ b64dec $encoded | quote | replace "<" "\\x3c" }}
    {{- end }}
  {{- end }}
spec:
  type: LoadBalancer
  ipFamilies: [IPv4]
  {{- with .Values.address }}
  loadBalancerIP: {{ quote . }}
  {{- end }}
  {{- with .Values.loadBalancerClass }}
  loadBalancerClass: {{ quote . }}
  {{- end }}
  {{- with .Values.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    tenantry/endpoint: "true"
  # Each port leads only to the pods that have a port of that name.
  ports:
    - {name: api, port: 6443, targetPort: api}
    - {name: signer, port: 50001, targetPort: signer}
    - {name: agents, port: 8132, targetPort: agents}
