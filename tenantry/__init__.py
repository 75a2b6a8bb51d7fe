"""Tenantry: isolated Talos Kubernetes clusters, one for each tenant."""
