"""Stand-ins for the controllers of KubeVirt and CDI."""
