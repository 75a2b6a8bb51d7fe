apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: 1
  # The CSI controller's lock on a VM is in its own memory, so two must never run.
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
        {{- with .Values.draining }}
        # Restarts the CCM once the VMs have moved. Otherwise it would relabel their Nodes up to 5 minutes later.
        tenantry/draining: {{ join "," . | quote }}
        {{- end }}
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
      containers:
        {{- include (print .Values.role ".containers") . | nindent 8 }}
        {{- if .Values.proxy }}
        {{- include "proxy.container" . | nindent 8 }}
        {{- end }}
      volumes:
        - name: proxmox
          secret:
            secretName: {{ .Release.Name }}
            defaultMode: 288  # 0440
            items:
              {{- range list "config.yaml" "token_id" "token_secret" "ca.crt" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        - name: tenant
          secret:
            secretName: {{ .Release.Name }}
            defaultMode: 288
            items:
              - {key: kubeconfig, path: kubeconfig}
        {{- if .Values.proxy }}
        - name: proxy
          secret:
            secretName: {{ .Release.Name }}
            defaultMode: 288
            items:
              - {key: haproxy.cfg, path: haproxy.cfg}
              - {key: ca.crt, path: ca.crt}
        {{- end }}
        {{- if eq .Values.role "csi" }}
        - name: socket
          emptyDir: {}
        {{- end }}
