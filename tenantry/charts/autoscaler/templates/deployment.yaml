apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: 1
  # A new pod would only wait for the old one's lease.
  strategy: {type: Recreate}
  # A container that exits at once must not count as available in between.
  minReadySeconds: 3
  revisionHistoryLimit: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ .Release.Name }}
      annotations:
        # The files are read once, at start.
        checksum/credentials: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- toYaml .Values.pod | nindent 6 }}
      {{- with .Values.controller.ip }}
      # Gives the controller a name of this tenant's own, since the autoscaler says in TLS only what it dials.
      hostAliases:
        - {ip: {{ quote . }}, hostnames: [{{ quote $.Values.controller.alias }}]}
      {{- end }}
      containers:
        - name: autoscaler
          image: {{ quote .Values.image }}
          # The image has no entrypoint.
          command: [/cluster-autoscaler]
          args: {{ toJson .Values.args }}
          readinessProbe:
            httpGet: {path: /health-check, port: 8085}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health-check, port: 8085}
            initialDelaySeconds: 20
            periodSeconds: 30
            timeoutSeconds: 5
          volumeMounts:
            - {name: files, mountPath: {{ quote .Values.folder }}, readOnly: true}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            # A tenant decides how many objects it loads.
            limits: {memory: {{ quote .Values.memory }}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: files
          secret:
            secretName: {{ .Release.Name }}
            defaultMode: 288  # 0440
            items:
              - {key: config.json, path: config.json}
              {{- range $name, $_ := omit .Values.credentials "server.key" }}
              - {key: {{ quote $name }}, path: {{ quote $name }}}
              {{- end }}
