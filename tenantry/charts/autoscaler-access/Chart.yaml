apiVersion: v2
name: autoscaler-access
description: What a tenant's cluster-autoscaler may do in the tenant's cluster
version: 1.0.0
