"""KubeVirt 1.6 and CDI 1.62, as stand-ins on the real API server of the management cluster."""
