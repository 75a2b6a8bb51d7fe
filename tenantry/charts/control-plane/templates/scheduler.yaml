{{- $files := list "scheduler.kubeconfig" }}
{{- include "deployment" (list . "scheduler") }}
      annotations:
        checksum/files: {{ include "checksum" (list . $files) }}
    spec:
      {{- include "pod" (list . "scheduler") | nindent 6 }}
      {{- include "leader.wait" . | nindent 6 }}
      containers:
        - name: kube-scheduler
          image: {{ quote .Values.images.scheduler }}
          command:
            - kube-scheduler
            {{- include "leader.flags" (list . "scheduler") | nindent 12 }}
            - --secure-port=10259
            {{- range .Values.flags.scheduler }}
            - {{ quote . }}
            {{- end }}
          env:
            - {{ include "memoryTarget" .Values.resources.scheduler }}
          {{- include "leader.probes" 10259 | nindent 10 }}
          volumeMounts:
            - {name: pki, mountPath: /pki, readOnly: true}
          {{- include "confined" .Values.resources.scheduler | nindent 10 }}
      volumes:
        {{- include "files" (list "pki" $files) | nindent 8 }}
