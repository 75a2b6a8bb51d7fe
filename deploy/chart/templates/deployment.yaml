apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  # Two versions side by side would each apply their own program, turn by turn.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: tenantry, app.kubernetes.io/instance: {{ toJson .Release.Name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tenantry, app.kubernetes.io/instance: {{ toJson .Release.Name }}}
    spec:
      # It uses the management kubeconfig of fleet.yaml, as `up` does from outside.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Pulumi gets 90 s to record what is under way.
      terminationGracePeriodSeconds: 120
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/instance: {{ toJson .Release.Name }}}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tenantry
          image: {{ required "set `image` to the one that you built from deploy/Dockerfile" .Values.image | toJson }}
          args:
            - run
            - --listen=0.0.0.0:8470
            - --listen-autoscalers=0.0.0.0:8471
            - {{ printf "--repository=%s" (required "set `repository` to the fleet's Git URL" .Values.repository) | toJson }}
            - {{ printf "--path=%s" .Values.path | toJson }}
            - --parallel={{ int .Values.parallel }}
            {{- with .Values.branch }}
            - {{ printf "--branch=%v" . | toJson }}
            {{- end }}
          envFrom:
            - secretRef: {name: {{ toJson .Values.secret }}}
          env:
            # Refuses a state or records that would be lost with the pod.
            - {name: CI, value: "true"}
            {{- range $name, $value := .Values.env }}
            - {name: {{ toJson $name }}, value: {{ toString $value | toJson }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8470}
            - {name: autoscalers, containerPort: 8471}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: runs, mountPath: /tmp}
            {{- if .Values.filesSecret }}
            - {name: files, mountPath: /etc/tenantry, readOnly: true}
            {{- end }}
      volumes:
        # Kubeconfigs pass through here, so it is not on a disk.
        - name: runs
          emptyDir: {medium: Memory}
        {{- with .Values.filesSecret }}
        - name: files
          secret: {secretName: {{ toJson . }}, defaultMode: 0440}
        {{- end }}
