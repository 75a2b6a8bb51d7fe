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
    {{- with .Values.api }}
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
    {{- with .Values.controller }}
    # A Service's address is translated to a pod's before a policy applies.
    - ports:
        - {protocol: TCP, port: {{ int .podPort }}}
      to:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: tenantry}
    - ports:
        - {protocol: TCP, port: {{ int .port }}}
      {{- if .ip }}
      to:
        - ipBlock: {cidr: "{{ .ip }}/32"}
      {{- else }}
    # A policy cannot name a host, so only the port above is confined.
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
      {{- end }}
    {{- end }}
