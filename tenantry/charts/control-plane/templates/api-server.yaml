{{- $files := list
  "ca.crt" "api-server.crt" "api-server.key" "kubelet-client.crt" "kubelet-client.key"
  "aggregator-ca.crt" "front-proxy-client.crt" "front-proxy-client.key" "tunnel-client.crt" "tunnel-client.key"
  "etcd-ca.crt" "etcd-client.crt" "etcd-client.key" "service-account.key" "encryption.yaml"
}}
{{- include "deployment" (list . "api-server") }}
        tenantry/endpoint: "true"
        tenantry/kubernetes: {{ quote .Values.minorVersion }}
      annotations:
        checksum/files: {{ include "checksum" (list . $files) }}
        checksum/config: {{ include (print .Template.BasePath "/api-server-config.yaml") . | sha256sum | quote }}
    spec:
      {{- include "pod" (list . "api-server") | nindent 6 }}
      # A request may take 60 seconds.
      terminationGracePeriodSeconds: 75
      # A webhook with this name in its URL is dialled directly, and here DNS gives the operator's API server.
      hostAliases:
        - {ip: 127.0.0.1, hostnames: [kubernetes.default.svc]}
      initContainers:
        # etcd admits this pod on both ports, so only this pod's own policy can close the second.
        - name: check-isolation
          image: {{ quote .Values.images.tenantry }}
          command:
            - tenantry-hosted
            - check-isolation
            - --host=etcd.{{ .Release.Namespace }}.svc
            - --allowed-port=2379
            - --forbidden-port=2380
            - --node=$(NODE_IP)
            - --api
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          {{- include "confined" .Values.resources.small | nindent 10 }}
      containers:
        - name: kube-apiserver
          image: {{ quote .Values.images.apiServer }}
          command:
            - kube-apiserver
            - --secure-port=6443
            - --advertise-address={{ .Values.address }}
            - --service-cluster-ip-range={{ .Values.serviceSubnet }}
            - --allow-privileged=true
            - --profiling=false
            - --tls-cert-file=/pki/api-server.crt
            - --tls-private-key-file=/pki/api-server.key
            - --tls-min-version=VersionTLS12
            - --tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
            - --etcd-servers=https://etcd-client.{{ .Release.Namespace }}.svc:2379
            - --etcd-cafile=/pki/etcd-ca.crt
            - --etcd-certfile=/pki/etcd-client.crt
            - --etcd-keyfile=/pki/etcd-client.key
            - --encryption-provider-config=/pki/encryption.yaml
            - --client-ca-file=/pki/ca.crt
            - --authentication-config=/config/authentication.yaml
            - --enable-bootstrap-token-auth=true
            - --api-audiences={{ .Values.endpoint }}
            - --service-account-issuer={{ .Values.endpoint }}
            - --service-account-key-file=/pki/service-account.key
            - --service-account-signing-key-file=/pki/service-account.key
            - --authorization-mode=Node,RBAC,ABAC
            - --authorization-policy-file=/config/probes.jsonl
            - --enable-admission-plugins=NodeRestriction
            - --admission-control-config-file=/config/admission.yaml
            - --audit-policy-file=/config/audit.yaml
            - --audit-log-path=-
            - --egress-selector-config-file=/config/egress.yaml
            - --kubelet-client-certificate=/pki/kubelet-client.crt
            - --kubelet-client-key=/pki/kubelet-client.key
            - --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname
            - --proxy-client-cert-file=/pki/front-proxy-client.crt
            - --proxy-client-key-file=/pki/front-proxy-client.key
            - --requestheader-client-ca-file=/pki/aggregator-ca.crt
            - --requestheader-allowed-names=front-proxy-client
            - --requestheader-extra-headers-prefix=X-Remote-Extra-
            - --requestheader-group-headers=X-Remote-Group
            - --requestheader-username-headers=X-Remote-User
            # It serves until the Services have dropped it, and then tells its clients to dial again.
            - --shutdown-delay-duration=5s
            - --shutdown-send-retry-after=true
            {{- range .Values.flags.apiServer }}
            - {{ quote . }}
            {{- end }}
          env:
            - {{ include "memoryTarget" .Values.resources.apiServer }}
          ports:
            - {name: api, containerPort: 6443}
          startupProbe:
            httpGet: {path: /readyz, port: 6443, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: 6443, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 5
            # An election in etcd must not take every replica out at once.
            failureThreshold: 10
          livenessProbe:
            # A restart would not bring etcd back.
            httpGet: {path: "/livez?exclude=etcd", port: 6443, scheme: HTTPS}
            timeoutSeconds: 15
            failureThreshold: 8
          volumeMounts:
            - {name: pki, mountPath: /pki, readOnly: true}
            - {name: config, mountPath: /config, readOnly: true}
          {{- include "limited" .Values.resources.apiServer | nindent 10 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # Upstream's file has this capability, so the kernel would not run it without.
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
      volumes:
        {{- include "files" (list "pki" $files) | nindent 8 }}
        - name: config
          configMap: {name: api-server}
---
# The controller manager and the scheduler must never be newer than their API server.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "leader.service" .Values.minorVersion }}
spec:
  selector:
    app.kubernetes.io/name: api-server
    tenantry/kubernetes: {{ quote .Values.minorVersion }}
  ports:
    - {name: api, port: 6443}
---
# Those from before an upgrade need an API server until they are replaced, which a failed upgrade never does.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "leader.service" .Values.formerMinorVersion }}
spec:
  selector:
    app.kubernetes.io/name: api-server
  ports:
    - {name: api, port: 6443}
