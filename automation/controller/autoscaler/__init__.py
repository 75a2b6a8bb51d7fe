"""Serves the externalgrpc protocol to the tenants' cluster-autoscalers."""
