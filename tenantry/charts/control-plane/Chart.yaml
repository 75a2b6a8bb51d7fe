apiVersion: v2
name: control-plane
description: One tenant's etcd and Kubernetes servers, and what its Talos workers need in order to join
version: 1.0.0
