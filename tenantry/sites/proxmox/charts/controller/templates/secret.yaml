{{- $token := regexSplit "=" .Values.credentials.token 2 }}
{{- $config := deepCopy .Values.config }}
{{- if eq .Values.role "ccm" }}
{{- /* A Node's zone label follows its VM to another host. */}}
{{- $_ := set $config.features "force_update_labels" true }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  config.yaml: {{ toYaml $config | b64enc }}
  token_id: {{ first $token | b64enc }}
  token_secret: {{ last $token | b64enc }}
  ca.crt: {{ .Values.credentials.ca | b64enc | quote }}
  kubeconfig: {{ .Values.credentials.kubeconfig | b64enc }}
  {{- if .Values.proxy }}
  haproxy.cfg: {{ include "proxy.config" . | b64enc }}
  {{- end }}
