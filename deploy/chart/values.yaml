# The image that you built from deploy/Dockerfile.
image: ""
imagePullSecrets: []

repository: ""
# Default: the repository's own.
branch: ""
path: stacks

# A Secret whose keys become variables: those that fleet.yaml names, the backend's, TENANTRY_API_TOKEN, and if
# you need them TENANTRY_WEBHOOK_SECRET and TENANTRY_GIT_TOKEN.
secret: tenantry
# Another, which is mounted at /etc/tenantry: for {file: PATH}, or an SSH key.
filesSecret: ""
env: {}

# fleet.yaml must set `runner.namespace`, where they keep their Leases and records.
replicas: 2
parallel: 8

resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 6Gi}
nodeSelector: {}
tolerations: []

# Both need the Prometheus operator.
serviceMonitor: false
prometheusRule: false
