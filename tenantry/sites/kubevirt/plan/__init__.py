"""Plans a KubeVirt tenant, without I/O."""
