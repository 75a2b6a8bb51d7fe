"""Holds the KubeVirt resources that our own provider serves. The Kubernetes plugin has the rest."""
