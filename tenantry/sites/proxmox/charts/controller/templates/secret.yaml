{{- $token := regexSplit "=" .Values.credentials.token 2 }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  config.yaml: {{ toYaml .Values.config | b64enc }}
  token_id: {{ first $token | b64enc }}
  token_secret: {{ last $token | b64enc }}
  ca.crt: {{ .Values.credentials.ca | b64enc | quote }}
  kubeconfig: {{ .Values.credentials.kubeconfig | b64enc }}
  {{- if .Values.proxy }}
  haproxy.cfg: {{ include "proxy.config" . | b64enc }}
  {{- end }}
