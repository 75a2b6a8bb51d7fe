{{- define "ccm.containers" -}}
- name: ccm
  image: {{ quote .Values.images.ccm }}
  {{- with .Values.program.command }}
  command: {{ toJson . }}
  {{- end }}
  args:
    {{- toYaml .Values.program.args | nindent 4 }}
    {{- if .Values.controllers }}
    - --controllers={{ join "," .Values.controllers }}
    {{- else }}
    # Load balancers for Services would be made outside the tenant's file, and outside its limits.
    - --controllers=cloud-node,cloud-node-lifecycle
    {{- end }}
    - --kubeconfig=/etc/tenant/kubeconfig
    - --authentication-kubeconfig=/etc/tenant/kubeconfig
    - --authorization-kubeconfig=/etc/tenant/kubeconfig
    - --authorization-always-allow-paths=/healthz,/livez,/readyz
    - --profiling=false
    - --secure-port=10258
  env: {{ toJson .Values.program.env }}
  # It serves this only once it has set its cloud's client up.
  readinessProbe:
    httpGet: {path: /healthz, port: 10258, scheme: HTTPS}
    periodSeconds: 2
    timeoutSeconds: 5
  livenessProbe:
    httpGet: {path: /healthz, port: 10258, scheme: HTTPS}
    initialDelaySeconds: 20
    periodSeconds: 30
    timeoutSeconds: 5
  volumeMounts:
    - {name: cloud, mountPath: /etc/cloud, readOnly: true}
    - {name: tenant, mountPath: /etc/tenant, readOnly: true}
  {{- include "confined" . | nindent 2 }}
{{- end }}
