apiVersion: v1
kind: Secret
metadata: {name: gateway}
stringData:
  key: {$secret: gateway-key}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: gateway}
data:
  url: https://gateway.example.com
