apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote .Values.user }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch, update]}
  {{- if .Values.servesServices }}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [""], resources: [services/status], verbs: [update, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote .Values.user }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get, list, watch]
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ quote $.Values.user }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ quote $.Values.user }}}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: {{ quote $.Values.user }}}
{{- end }}
