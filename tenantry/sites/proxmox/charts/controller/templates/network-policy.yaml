apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    {{- range .Values.destinations }}
    - ports:
        - {protocol: TCP, port: {{ int .port }}}
      to:
        {{- range .networks }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
        {{- with .pods }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .namespace }}}
          podSelector:
            matchLabels: {{ toJson .labels }}
        {{- end }}
    {{- end }}
