apiVersion: v2
name: csi-node
description: The part of a cloud's CSI driver that runs in the tenant's cluster
version: 1.1.0
