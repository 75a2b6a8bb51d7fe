{{- $namespace := .Release.Namespace }}
{{- $size := int64 .Values.volume.size }}
{{- /* The volume also holds the log, and a second copy during a restore or a defragmentation. */}}
{{- $settings := dict
  "quota-backend-bytes" (min (div $size 4) 8589934592)
  "auto-compaction-mode" "periodic"
  "auto-compaction-retention" "15m"
  "bootstrap-defrag-threshold-megabytes" 100
  "watch-progress-notify-interval" 5000000000
  "feature-gates" "InitialCorruptCheck=true"
  "tls-min-version" "TLS1.3"
}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
  annotations:
    # A run that finds an older version here takes a snapshot first.
    tenantry/kubernetes: {{ get (.Values.etcd | default dict) "kubernetes" | quote }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: etcd
  podManagementPolicy: Parallel
  # A rolling update would stop one member while another is down. The run restarts them, and asks etcd.
  updateStrategy: {type: OnDelete}
  revisionHistoryLimit: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: etcd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: etcd
        app.kubernetes.io/component: etcd
      annotations:
        # etcd reads its own certificate again for each connection.
        tenantry/checksum: {{ include "checksum" (list $ (list "etcd-ca.crt")) }}
    spec:
      {{- /* The pod is the same for any number of members, so that a change of that restarts none. */}}
      {{- $spread := dict "Values" (merge (dict "replicas" 3) .Values) }}
      {{- include "pod" (list $spread "etcd") | nindent 6 }}
      initContainers:
        - name: prepare-member
          image: {{ quote .Values.images.tenantry }}
          command:
            - tenantry-hosted
            - prepare-member
            - --name=$(POD_NAME)
            {{- range until 3 }}
            - --member=etcd-{{ . }}=etcd-{{ . }}.etcd.{{ $namespace }}.svc
            {{- end }}
            - --cluster=etcd-client.{{ $namespace }}.svc
            - --volume=/var/lib/etcd
            - --ca=/pki/etcd-ca.crt
            - --certificate=/pki/etcd.crt
            - --key=/pki/etcd.key
            - {{ print "--settings=" (toJson $settings) | quote }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: files, mountPath: /pki, readOnly: true}
          {{- include "confined" .Values.resources.etcd | nindent 10 }}
      containers:
        - name: etcd
          image: {{ quote .Values.images.etcd }}
          command: [etcd, --config-file=/var/lib/etcd/data/member/config.json]
          env:
            - {{ include "memoryTarget" .Values.resources.etcd }}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: health, containerPort: 2381}
          readinessProbe:
            httpGet: {path: /readyz, port: 2381}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 3
          # It asks only this member, so a lost quorum restarts nothing. A large database is slow to open.
          livenessProbe:
            httpGet: {path: /livez, port: 2381}
            initialDelaySeconds: 240
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 8
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: files, mountPath: /pki, readOnly: true}
          {{- include "confined" .Values.resources.etcd | nindent 10 }}
      volumes:
        {{- include "files" (list "files" (list "etcd-ca.crt" "etcd.crt" "etcd.key")) | nindent 8 }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $size }}}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: etcd
{{- end }}
