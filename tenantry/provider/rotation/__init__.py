"""Replaces the Talos and the Kubernetes CA of a live cluster."""
