{% from "macros.yaml" import account, binding %}
# The server reviews each agent's token.
{{ binding(konnectivity.server, "system:auth-delegator", "User", konnectivity.server) }}
---
{{ account(konnectivity.agent) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ konnectivity.agent }}
  namespace: kube-system
spec:
  # The gate waits for this rollout. The other agents stand in for one that is being replaced.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: {k8s-app: {{ konnectivity.agent }}}
  template:
    metadata:
      labels: {k8s-app: {{ konnectivity.agent }}}
    spec:
      # So that logs and exec work before the network plugin does, and while it is broken.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      priorityClassName: system-node-critical
      serviceAccountName: {{ konnectivity.agent }}
      automountServiceAccountToken: false
      tolerations: [{operator: Exists}]
      # On SIGTERM it takes no new connections, but never exits. So it always uses all of this.
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: {{ images.konnectivity | tojson }}
          command:
            - /proxy-agent
            - --proxy-server-host={{ api_address }}
            - --proxy-server-port={{ konnectivity.port }}
            - --ca-cert=/var/run/secrets/konnectivity/ca.crt
            - --service-account-token-path=/var/run/secrets/konnectivity/token
            - --agent-identifiers=ipv4=$(NODE_IP)
            - --health-server-host=127.0.0.1
            # It meets a new server only by dialling the one address until the load balancer picks that one.
            - --sync-forever
            - --sync-interval=2s
            - --sync-interval-cap=5s
            # Load balancers drop idle connections.
            - --keepalive-time=1m
            # By default it logs each packet.
            - --v=2
          env:
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 8093, path: /readyz}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: login, mountPath: /var/run/secrets/konnectivity, readOnly: true}
      volumes:
        - name: login
          projected:
            sources:
              - serviceAccountToken: {audience: "{{ konnectivity.server }}", path: token}
              - configMap: {name: kube-root-ca.crt}
