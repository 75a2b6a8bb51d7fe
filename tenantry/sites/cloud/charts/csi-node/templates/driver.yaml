apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ quote .Values.driver }}
spec:
  attachRequired: true
  podInfoOnMount: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote .Values.storageClass.name }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: {{ quote .Values.driver }}
{{- /* The API server stores no empty map, and takes one in an upgrade for a forbidden change. */}}
{{- with .Values.storageClass.parameters }}
parameters: {{ toJson . }}
{{- end }}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: {{ not .Values.storageClass.fixedSize }}
reclaimPolicy: Delete
{{- range $name, $parameters := .Values.furtherClasses }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
provisioner: {{ quote $.Values.driver }}
parameters: {{ toJson $parameters }}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: {{ not $.Values.storageClass.fixedSize }}
reclaimPolicy: Delete
{{- end }}
