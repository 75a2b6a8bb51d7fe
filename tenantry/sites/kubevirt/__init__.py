"""KubeVirt: VMs in a Kubernetes cluster, which is called the host cluster here."""
