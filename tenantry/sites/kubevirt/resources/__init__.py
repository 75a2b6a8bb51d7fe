"""Holds the one KubeVirt resource that our own provider serves. The Kubernetes plugin has the rest."""
