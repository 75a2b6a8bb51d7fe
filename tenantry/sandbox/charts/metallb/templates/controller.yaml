{{- range $kind, $plural := dict "IPAddressPool" "ipaddresspools" "L2Advertisement" "l2advertisements" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: {{ $plural }}.metallb.io}
spec:
  group: metallb.io
  scope: Namespaced
  names: {kind: {{ $kind }}, plural: {{ $plural }}}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: metallb}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: metallb}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: metallb, namespace: {{ .Release.Namespace }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: metallb-controller}
spec:
  selector: {matchLabels: {app: metallb}}
  template:
    metadata: {labels: {app: metallb}}
    spec:
      serviceAccountName: metallb
      tolerations: {{ toJson .Values.controller.tolerations }}
      containers: [{name: controller, image: example.com/metallb-controller}]
