{{- define "policy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ . }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: {{ . }}}
  policyTypes: [Ingress, Egress]
{{- end }}

{{- /* An egress rule. Takes a workload's name and its port. */}}
{{- define "to" -}}
- ports:
    - {protocol: TCP, port: {{ last . }}}
  to:
    {{- include "peer" (first .) | nindent 4 }}
{{- end -}}

# The egress selector does not cover everything. A webhook that names the Service default/kubernetes is dialled
# directly, and so is any redirect that it answers with. So are an OIDC issuer and what its documents name.
{{ include "policy" "api-server" }}
  ingress:
    - ports:
        - {protocol: TCP, port: 6443}
  egress:
    {{- include "dns" . | nindent 4 }}
    {{- include "to" (list "etcd" 2379) | nindent 4 }}
    {{- include "to" (list "konnectivity" 8131) | nindent 4 }}
    {{- with .Values.issuer }}
    - ports:
        - {protocol: TCP, port: {{ int .port }}}
      to:
        {{- range .networks }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
    {{- end }}
---
{{ include "policy" "konnectivity" }}
  ingress:
    - ports:
        - {protocol: TCP, port: 8132}
    - ports:
        - {protocol: TCP, port: 8131}
      from:
        {{- include "peer" "api-server" | nindent 8 }}
  egress:
    {{- include "dns" . | nindent 4 }}
    {{- include "to" (list "api-server" 6443) | nindent 4 }}
---
{{ include "policy" "signer" }}
  ingress:
    - ports:
        - {protocol: TCP, port: 50001}
{{- range list "controller-manager" "scheduler" }}
---
{{ include "policy" . }}
  egress:
    {{- include "dns" $ | nindent 4 }}
    {{- include "to" (list "api-server" 6443) | nindent 4 }}
{{- end }}
