"""The programs that Hetzner publishes for Kubernetes."""
