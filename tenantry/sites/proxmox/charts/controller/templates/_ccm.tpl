{{- define "ccm.containers" -}}
- name: ccm
  image: {{ quote .Values.images.ccm }}
  args:
    - --cloud-provider=proxmox
    - --cloud-config=/etc/proxmox/config.yaml
    - --controllers=cloud-node,cloud-node-lifecycle
    - --kubeconfig=/etc/tenant/kubeconfig
    - --authentication-kubeconfig=/etc/tenant/kubeconfig
    - --authorization-kubeconfig=/etc/tenant/kubeconfig
    - --authorization-always-allow-paths=/healthz,/livez,/readyz
    - --profiling=false
    - --secure-port=10258
  livenessProbe:
    httpGet: {path: /healthz, port: 10258, scheme: HTTPS}
    initialDelaySeconds: 20
    periodSeconds: 30
    timeoutSeconds: 5
  volumeMounts:
    - {name: proxmox, mountPath: /etc/proxmox, readOnly: true}
    - {name: tenant, mountPath: /etc/tenant, readOnly: true}
  {{- include "trust" . | nindent 2 }}
  {{- include "confined" . | nindent 2 }}
{{- end }}
