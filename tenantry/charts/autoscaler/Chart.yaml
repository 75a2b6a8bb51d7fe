apiVersion: v2
name: autoscaler
description: The cluster-autoscaler of one tenant, run in the management cluster
version: 1.0.0
