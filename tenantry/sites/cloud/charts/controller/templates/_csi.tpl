{{- define "csi.containers" -}}
- name: plugin
  image: {{ quote .Values.images.csi }}
  {{- with .Values.program.command }}
  command: {{ toJson . }}
  {{- end }}
  args: {{ toJson .Values.program.args }}
  env: {{ toJson .Values.program.env }}
  # A driver that hangs on its cloud at the start still runs, but does not answer on its socket yet.
  readinessProbe:
    httpGet: {path: /healthz, port: 9808}
    periodSeconds: 2
    timeoutSeconds: 5
  livenessProbe:
    httpGet: {path: /healthz, port: 9808}
    initialDelaySeconds: 20
    periodSeconds: 30
    timeoutSeconds: 5
  volumeMounts:
    - {name: socket, mountPath: /csi}
    - {name: cloud, mountPath: /etc/cloud, readOnly: true}
    {{- if .Values.readsCluster }}
    - {name: tenant, mountPath: /etc/tenant, readOnly: true}
    {{- end }}
  {{- include "confined" . | nindent 2 }}
{{- /* With a strict topology, a volume is made in the zone of its pod's node, and in no other. */}}
{{- $sidecars := dict
  "provisioner" (list "--default-fstype=ext4" "--strict-topology" "--extra-create-metadata")
  "attacher" (list "--default-fstype=ext4")
  "resizer" (list "--handle-volume-inuse-error=false")
}}
{{- range $name, $flags := $sidecars }}
- name: {{ $name }}
  image: {{ get $.Values.images $name | quote }}
  args:
    - --csi-address=unix:///csi/csi.sock
    - --kubeconfig=/etc/tenant/kubeconfig
    - --timeout=3m
    - --leader-election
    - --leader-election-namespace={{ $.Values.tenantNamespace }}
    # The tenant's API is a network away. By default, 10 s without an answer would end the sidecar.
    - --leader-election-lease-duration=60s
    - --leader-election-renew-deadline=50s
    - --leader-election-retry-period=5s
    {{- toYaml $flags | nindent 4 }}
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
