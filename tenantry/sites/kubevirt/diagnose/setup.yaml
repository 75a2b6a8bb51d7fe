# Apply this once to the host cluster, as its administrator:
#   tenantry site-setup | kubectl apply -f -
# Then write the kubeconfig that the site's `kubeconfig` refers to. For pull requests' previews, write another
# with `previewer` in place of `provisioner`.
#   kubectl config view --minify --flatten -o jsonpath='{.clusters[0]}' |
#     jq --arg token "$(kubectl -n tenantry get secret provisioner -o jsonpath='{.data.token}' | base64 -d)" \
#       '{apiVersion: "v1", kind: "Config", clusters: [.], users: [{name: "tenantry", user: {$token}}],
#         contexts: [{name: "host", context: {cluster: .name, user: "tenantry"}}], "current-context": "host"}' \
#       > host.kubeconfig
apiVersion: v1
kind: Namespace
metadata: {name: tenantry}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: provisioner, namespace: tenantry}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: provisioner
  namespace: tenantry
  annotations: {kubernetes.io/service-account.name: provisioner}
type: kubernetes.io/service-account-token
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: previewer, namespace: tenantry}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: previewer
  namespace: tenantry
  annotations: {kubernetes.io/service-account.name: previewer}
type: kubernetes.io/service-account-token
---
# What both may read in the whole cluster. It has no Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-reader}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, services, serviceaccounts, resourcequotas, persistentvolumeclaims]
    verbs: [get, list]
  - apiGroups: [kubevirt.io]
    resources: [kubevirts, virtualmachines, virtualmachineinstances]
    verbs: [get, list]
  - {apiGroups: [cdi.kubevirt.io], resources: [datavolumes], verbs: [get, list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterrolebindings]
    verbs: [get, list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-reader}
subjects:
  - {kind: ServiceAccount, name: provisioner, namespace: tenantry}
  - {kind: ServiceAccount, name: previewer, namespace: tenantry}
---
# RBAC cannot confine these to a prefix. The policy tenantry-provisioner does, so it comes before the binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-provisioner}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [create, patch, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [tenantry-namespace]
    verbs: [bind]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenantry-provisioner}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: ["*"], resources: [namespaces]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: ["*"], operations: ["*"], resources: [rolebindings]}
  matchConditions:
    - name: provisioner
      expression: request.userInfo.username == 'system:serviceaccount:tenantry:provisioner'
  variables:
    - name: space
      expression: >-
        request.resource.resource == 'namespaces' ? dyn(oldObject != null ? oldObject : object) : dyn(namespaceObject)
  validations:
    - expression: >-
        variables.space.metadata.name.startsWith('vms-') &&
        has(variables.space.metadata.labels) && 'tenantry/tenant' in variables.space.metadata.labels
      message: Tenantry's provisioner may change only the namespaces vms-TENANT that it has made.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenantry-provisioner}
spec: {policyName: tenantry-provisioner, validationActions: [Deny]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-provisioner}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-provisioner}
subjects:
  - {kind: ServiceAccount, name: provisioner, namespace: tenantry}
---
# The provisioner binds this to itself in each namespace that it makes. It includes all that it grants to the
# controllers there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-namespace}
rules:
  - apiGroups: [""]
    resources: [secrets, services, serviceaccounts, resourcequotas]
    verbs: &all [get, list, watch, create, update, patch, delete]
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, patch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: *all}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: *all}
  - {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: *all}
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances], verbs: [get, list]}
  - {apiGroups: [cdi.kubevirt.io], resources: [datavolumes], verbs: [get, list, create, delete]}
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachines/addvolume, virtualmachines/removevolume, virtualmachineinstances/removevolume]
    verbs: [update]
---
# KubeVirt's CCM copies these fields from a tenant's Service. With them a tenant could draw any address's
# traffic to its own VMs, or instruct the host cluster's load balancer and DNS.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenantry-services}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [services]}
  matchConditions:
    - name: controller
      expression: request.userInfo.username.matches('^system:serviceaccount:vms-[^:]+:ccm$')
  validations:
    # Some load balancers write the address that they gave into the Service, and the CCM sends that back.
    - expression: >-
        !has(object.spec.externalIPs) && (!has(object.spec.loadBalancerIP) || oldObject != null &&
        has(oldObject.spec.loadBalancerIP) && object.spec.loadBalancerIP == oldObject.spec.loadBalancerIP)
      message: A tenant's Service may not choose its address. Remove externalIPs and loadBalancerIP.
    - expression: >-
        oldObject != null || !has(object.metadata.annotations) || object.metadata.annotations.all(key,
        key.startsWith('kubectl.kubernetes.io/') || key.startsWith('meta.helm.sh/'))
      message: A tenant's LoadBalancer Service may have no annotations but kubectl's and Helm's.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenantry-services}
spec: {policyName: tenantry-services, validationActions: [Deny]}
