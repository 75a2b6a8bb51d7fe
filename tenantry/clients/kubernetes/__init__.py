"""Clients for the Kubernetes API of a tenant's cluster and of the management cluster."""
