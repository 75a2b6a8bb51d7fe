{{/* The fields that every pod has. Takes the root and the workload's name. */}}
{{- define "pod" -}}
{{- $values := (first .).Values -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- if gt (int $values.replicas) 1 }}
topologySpreadConstraints:
  {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: {{ $otherwise }}
    # A node that is being drained must not count as an empty one.
    nodeTaintsPolicy: Honor
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels: {app.kubernetes.io/name: {{ last $ }}}
  {{- end }}
{{- end }}
{{- end }}

{{/* The fields that every container has. Takes its resources. */}}
{{- define "confined" -}}
{{ include "limited" . }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "limited" -}}
resources: {{ toJson . }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Makes a Go program collect its garbage before it would be killed. Takes its resources. */}}
{{- define "memoryTarget" -}}
{name: GOMEMLIMIT, value: "{{ div (mul (trimSuffix "Mi" .limits.memory) 9) 10 }}MiB"}
{{- end }}

{{/* A volume with some of the Secret's files. Takes the volume's name and a list of theirs. */}}
{{- define "files" -}}
- name: {{ first . }}
  secret:
    secretName: control-plane
    defaultMode: 288  # 0440
    items:
      {{- range last . }}
      - {key: {{ . }}, path: {{ . }}}
      {{- end }}
{{- end }}

{{/* Changes with some of the Secret's files. Takes the root and a list of their names. */}}
{{- define "checksum" -}}
{{- $contents := list }}
{{- range last . }}
{{- $contents = append $contents (required (print "files has no " .) (index (first $).Values.files .)) }}
{{- end }}
{{- toJson $contents | sha256sum | quote }}
{{- end }}

{{/* An item of a NetworkPolicy's `from` or `to`. Takes a workload's name. */}}
{{- define "peer" -}}
- podSelector:
    matchLabels: {app.kubernetes.io/name: {{ . }}}
{{- end }}

{{/* The egress rule for the management cluster's resolvers. Takes the root. */}}
{{- define "dns" -}}
- ports:
    - {protocol: UDP, port: 53}
    - {protocol: TCP, port: 53}
  to:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}
      podSelector:
        matchLabels: {k8s-app: kube-dns}
    {{- range .Values.dnsNetworks }}
    - ipBlock: {cidr: {{ quote . }}}
    {{- end }}
{{- end }}

{{/* A Deployment, up to its pods' labels. Takes the root and its name. */}}
{{- define "deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ last . }}
spec:
  replicas: {{ int (first .).Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # A container that exits at once must not replace one that works, and Services take a moment to learn of a pod.
  minReadySeconds: 2
  revisionHistoryLimit: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ last . }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ last . }}
        app.kubernetes.io/component: {{ last . }}
{{- end }}
