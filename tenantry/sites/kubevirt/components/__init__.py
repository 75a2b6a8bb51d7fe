"""The Pulumi components of a KubeVirt tenant."""
