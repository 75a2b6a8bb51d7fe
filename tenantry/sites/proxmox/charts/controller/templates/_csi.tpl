{{- define "csi.containers" -}}
- name: plugin
  image: {{ quote .Values.images.csiController }}
  args:
    - --csi-address=unix:///csi/csi.sock
    - --cloud-config=/etc/proxmox/config.yaml
    - --kubeconfig=/etc/tenant/kubeconfig
  livenessProbe:
    httpGet: {path: /healthz, port: 9808}
    initialDelaySeconds: 20
    periodSeconds: 30
    timeoutSeconds: 5
  volumeMounts:
    - {name: socket, mountPath: /csi}
    - {name: proxmox, mountPath: /etc/proxmox, readOnly: true}
    - {name: tenant, mountPath: /etc/tenant, readOnly: true}
  {{- include "trust" . | nindent 2 }}
  {{- include "confined" . | nindent 2 }}
{{- $sidecars := dict "provisioner" "--default-fstype=ext4" "attacher" "--default-fstype=ext4" "resizer" "--handle-volume-inuse-error=false" }}
{{- range $name, $flag := $sidecars }}
- name: {{ $name }}
  image: {{ get $.Values.images $name | quote }}
  args:
    - --csi-address=unix:///csi/csi.sock
    - --kubeconfig=/etc/tenant/kubeconfig
    - --timeout=3m
    - --leader-election
    - --leader-election-namespace={{ $.Values.tenantNamespace }}
    - {{ $flag }}
  volumeMounts:
    - {name: socket, mountPath: /csi}
    - {name: tenant, mountPath: /etc/tenant, readOnly: true}
  {{- include "confined" $ | nindent 2 }}
{{- end }}
- name: liveness
  image: {{ quote .Values.images.liveness }}
  args:
    - --csi-address=unix:///csi/csi.sock
  volumeMounts:
    - {name: socket, mountPath: /csi}
  {{- include "confined" . | nindent 2 }}
{{- end }}
