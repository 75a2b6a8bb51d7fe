apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.proxmox.sinextra.dev
spec:
  attachRequired: true
  podInfoOnMount: true
  # True would leave pods unschedulable, since nothing here publishes capacity.
  storageCapacity: false
  volumeLifecycleModes: [Persistent]
{{- /* `storage` is that of the default class, and `classes` has each other one's by its name. */}}
{{- range $name, $storage := merge (dict "proxmox" .Values.storage) (.Values.classes | default dict) }}
{{- if $storage }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  {{- if eq $name "proxmox" }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: csi.proxmox.sinextra.dev
parameters:
  storage: {{ quote $storage }}
  csi.storage.k8s.io/fstype: ext4
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
reclaimPolicy: Delete
{{- end }}
{{- end }}
