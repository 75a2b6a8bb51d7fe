apiVersion: v1
kind: ConfigMap
metadata:
  name: api-server
data:
  # Webhooks that are given by URL count as `controlplane`. All else that a tenant can name is `cluster`.
  egress.yaml: |
    apiVersion: apiserver.k8s.io/v1beta1
    kind: EgressSelectorConfiguration
    egressSelections:
      {{- range list "cluster" "controlplane" }}
      - name: {{ . }}
        connection:
          proxyProtocol: HTTPConnect
          transport:
            tcp:
              url: https://konnectivity.{{ $.Release.Namespace }}.svc:8131
              tlsConfig:
                caBundle: /pki/aggregator-ca.crt
                clientCert: /pki/tunnel-client.crt
                clientKey: /pki/tunnel-client.key
      {{- end }}
  authentication.yaml: {{ quote .Values.authentication }}
  # A tenant that takes anonymous users out of its bindings would fail every probe, and lose its API for good.
  probes.jsonl: |
    {{- range list "/livez" "/readyz" }}
    {{- $rule := dict "user" "system:anonymous" "nonResourcePath" . "readonly" true }}
    {{ dict "apiVersion" "abac.authorization.kubernetes.io/v1beta1" "kind" "Policy" "spec" $rule | toJson }}
    {{- end }}
  # As on Talos.
  admission.yaml: |
    apiVersion: apiserver.config.k8s.io/v1
    kind: AdmissionConfiguration
    plugins:
      - name: PodSecurity
        configuration:
          apiVersion: pod-security.admission.config.k8s.io/v1
          kind: PodSecurityConfiguration
          defaults: {enforce: baseline, audit: restricted, warn: restricted}
          exemptions: {namespaces: [kube-system]}
  # This goes to the operator's logs, so it leaves out routine traffic.
  audit.yaml: |
    apiVersion: audit.k8s.io/v1
    kind: Policy
    omitStages: [RequestReceived]
    rules:
      - level: None
        users: [system:apiserver, system:kube-controller-manager, system:kube-scheduler, system:konnectivity-server]
      - level: None
        userGroups: [system:nodes, system:serviceaccounts:kube-system]
      - level: None
        resources:
          - {group: coordination.k8s.io}
          - {group: authentication.k8s.io}
          - {group: authorization.k8s.io}
          - {group: events.k8s.io}
          - {group: "", resources: [events]}
      - level: Metadata
        resources:
          - {group: "", resources: [secrets, pods/exec, pods/attach, pods/portforward]}
      - level: Metadata
        verbs: [create, update, patch, delete, deletecollection]
