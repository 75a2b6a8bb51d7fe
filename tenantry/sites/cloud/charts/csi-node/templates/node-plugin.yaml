apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ .Release.Name }}
      {{- with .Values.credentials }}
      annotations:
        checksum/credentials: {{ toJson . | sha256sum | quote }}
      {{- end }}
    spec:
      {{- if .Values.readsCluster }}
      serviceAccountName: {{ .Release.Name }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      priorityClassName: system-node-critical
      enableServiceLinks: false
      securityContext: {runAsUser: 0, runAsGroup: 0}
      tolerations: {{ toJson .Values.tolerations }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      containers:
        - name: plugin
          image: {{ quote .Values.images.csi }}
          {{- with .Values.program.command }}
          command: {{ toJson . }}
          {{- end }}
          args: {{ toJson .Values.program.args }}
          env: {{ toJson .Values.program.env }}
          resources: {requests: {cpu: 10m, memory: 16Mi}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            {{- if .Values.readsUdev }}
            - {name: udev, mountPath: /run/udev}
            {{- end }}
            {{- if .Values.credentials }}
            - {name: cloud, mountPath: /etc/cloud, readOnly: true}
            {{- end }}
        - name: registrar
          image: {{ quote .Values.images.registrar }}
          args:
            - --csi-address=unix:///csi/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/{{ .Values.driver }}/csi.sock
          resources: {requests: {cpu: 10m, memory: 16Mi}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
      volumes:
        - name: socket
          hostPath: {path: "/var/lib/kubelet/plugins/{{ .Values.driver }}", type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: kubelet
          hostPath: {path: /var/lib/kubelet, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        {{- if .Values.readsUdev }}
        - name: udev
          hostPath: {path: /run/udev}
        {{- end }}
        {{- if .Values.credentials }}
        - name: cloud
          secret: {secretName: {{ .Release.Name }}, defaultMode: 256}  # 0400
        {{- end }}
