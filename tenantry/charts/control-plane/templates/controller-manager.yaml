{{- $files := list "controller-manager.kubeconfig" "ca.crt" "signing-ca.crt" "signing-ca.key" "service-account.key" }}
{{- include "deployment" (list . "controller-manager") }}
      annotations:
        checksum/files: {{ include "checksum" (list . $files) }}
    spec:
      {{- include "pod" (list . "controller-manager") | nindent 6 }}
      {{- include "leader.wait" . | nindent 6 }}
      containers:
        # Nothing here may be writable: it deletes the folder that a tenant's hostPath volume names.
        - name: kube-controller-manager
          image: {{ quote .Values.images.controllerManager }}
          command:
            - kube-controller-manager
            {{- include "leader.flags" (list . "controller-manager") | nindent 12 }}
            - --secure-port=10257
            - --controllers=*,tokencleaner
            - --use-service-account-credentials=true
            - --service-account-private-key-file=/pki/service-account.key
            - --root-ca-file=/pki/ca.crt
            - --cluster-signing-cert-file=/pki/signing-ca.crt
            - --cluster-signing-key-file=/pki/signing-ca.key
            - --allocate-node-cidrs=true
            - --configure-cloud-routes=false
            - --cluster-cidr={{ .Values.podSubnet }}
            - --service-cluster-ip-range={{ .Values.serviceSubnet }}
            # It would try to make the default folder. This one exists, and has no plugin.
            - --flex-volume-plugin-dir=/pki
            {{- range .Values.flags.controllerManager }}
            - {{ quote . }}
            {{- end }}
          env:
            - {{ include "memoryTarget" .Values.resources.controllerManager }}
          {{- include "leader.probes" 10257 | nindent 10 }}
          volumeMounts:
            - {name: pki, mountPath: /pki, readOnly: true}
          {{- include "confined" .Values.resources.controllerManager | nindent 10 }}
      volumes:
        {{- include "files" (list "pki" $files) | nindent 8 }}
