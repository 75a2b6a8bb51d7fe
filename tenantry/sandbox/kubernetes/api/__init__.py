"""The kubelets' API: logs, exec and port forwarding."""
