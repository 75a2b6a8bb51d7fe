{{- /*
A server has no tunnel until an agent has found it through the endpoint. So it is not a sidecar, which would
leave each new API server without webhooks for a while.
*/}}
{{- $files := list "konnectivity.kubeconfig" "konnectivity.crt" "konnectivity.key" "aggregator-ca.crt" "tunnel.crt" "tunnel.key" }}
{{- include "deployment" (list . "konnectivity") }}
        tenantry/endpoint: "true"
      annotations:
        checksum/files: {{ include "checksum" (list . $files) }}
    spec:
      {{- include "pod" (list . "konnectivity") | nindent 6 }}
      containers:
        - name: konnectivity
          image: {{ quote .Values.images.konnectivity }}
          command:
            - /proxy-server
            - --mode=http-connect
            - --server-port=8131
            - --server-cert=/pki/tunnel.crt
            - --server-key=/pki/tunnel.key
            - --server-ca-cert=/pki/aggregator-ca.crt
            - --agent-port=8132
            - --cluster-cert=/pki/konnectivity.crt
            - --cluster-key=/pki/konnectivity.key
            - --agent-namespace=kube-system
            - --agent-service-account=konnectivity-agent
            - --authentication-audience=system:konnectivity-server
            - --kubeconfig=/pki/konnectivity.kubeconfig
            # Each agent logs in every few seconds, to look for a new server.
            - --kubeconfig-qps=200
            - --kubeconfig-burst=400
            - --server-count={{ int .Values.replicas }}
            - --proxy-strategies=destHost,default
            # Load balancers drop idle connections, and a dead node's tunnel must not be picked for long.
            - --keepalive-time=30s
            - --health-port=8092
            - --admin-port=8095
            - --v=0
          env:
            - {{ include "memoryTarget" .Values.resources.konnectivity }}
          ports:
            - {name: tunnel, containerPort: 8131}
            - {name: agents, containerPort: 8132}
          # Its /readyz waits for an agent, and agents reach only pods that are ready.
          readinessProbe:
            httpGet: {path: /healthz, port: 8092}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 8092}
            timeoutSeconds: 15
            failureThreshold: 8
          lifecycle:
            # It serves until the Services have dropped it.
            preStop:
              sleep: {seconds: 5}
          volumeMounts:
            - {name: pki, mountPath: /pki, readOnly: true}
          {{- include "confined" .Values.resources.konnectivity | nindent 10 }}
      volumes:
        {{- include "files" (list "pki" $files) | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: konnectivity
spec:
  selector:
    app.kubernetes.io/name: konnectivity
  ports:
    - {name: tunnel, port: 8131}
