"""Watches the health of the tenants' clusters and of the management cluster's workloads."""
