# An API server that stops takes its address out of default/kubernetes. Here all replicas have one address,
# so pods would have no API until another replica put it back, up to ten seconds later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenantry-api-endpoints}
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: default}
    resourceRules:
      - apiGroups: ["", discovery.k8s.io]
        apiVersions: [v1]
        resources: [endpoints, endpointslices]
        resourceNames: [kubernetes]
        operations: [UPDATE]
  validations:
    - expression: >-
        (has(object.subsets) && size(object.subsets) > 0)
        || (has(object.endpoints) && object.endpoints != null && size(object.endpoints) > 0)
      message: The other API servers have the same address, so it stays.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenantry-api-endpoints}
spec:
  policyName: tenantry-api-endpoints
  validationActions: [Deny]
