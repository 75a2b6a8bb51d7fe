# Gives each member its name. They need each other before any is ready.
apiVersion: v1
kind: Service
metadata:
  name: etcd
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: etcd
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
# Leads to the members that have a quorum.
apiVersion: v1
kind: Service
metadata:
  name: etcd-client
spec:
  selector:
    app.kubernetes.io/name: etcd
  ports:
    - {name: client, port: 2379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: etcd
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: etcd
  policyTypes: [Ingress, Egress]
  ingress:
    # The API server's own policy keeps it from the peers' port. Its pod proves that by trying, so this one
    # must not stand in the way. etcd takes no certificate but the members' there.
    - ports:
        - {protocol: TCP, port: 2379}
        - {protocol: TCP, port: 2380}
      from:
        {{- include "peer" "etcd" | nindent 8 }}
        {{- include "peer" "api-server" | nindent 8 }}
  egress:
    - ports:
        - {protocol: TCP, port: 2379}
        - {protocol: TCP, port: 2380}
      to:
        {{- include "peer" "etcd" | nindent 8 }}
    {{- include "dns" $ | nindent 4 }}
