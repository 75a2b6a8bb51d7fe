{{- $files := list "talos-ca.crt" "talos-ca.key" "talos-accepted-cas.crt" "signer.crt" "signer.key" "talos-token" }}
{{- include "deployment" (list . "signer") }}
        tenantry/endpoint: "true"
      annotations:
        checksum/files: {{ include "checksum" (list . $files) }}
    spec:
      {{- include "pod" (list . "signer") | nindent 6 }}
      containers:
        - name: signer
          image: {{ quote .Values.images.tenantry }}
          command:
            - tenantry-hosted
            - signer
            - --port=50001
            - --ca=/pki/talos-ca.crt
            - --ca-key=/pki/talos-ca.key
            - --accepted-cas=/pki/talos-accepted-cas.crt
            - --certificate=/pki/signer.crt
            - --key=/pki/signer.key
            - --token=/pki/talos-token
          ports:
            - {name: signer, containerPort: 50001}
          readinessProbe:
            tcpSocket: {port: 50001}
            periodSeconds: 1
            timeoutSeconds: 5
          volumeMounts:
            - {name: pki, mountPath: /pki, readOnly: true}
          {{- include "confined" .Values.resources.small | nindent 10 }}
      volumes:
        {{- include "files" (list "pki" $files) | nindent 8 }}
