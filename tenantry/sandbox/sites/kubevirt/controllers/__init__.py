"""What KubeVirt publishes for the clusters that run on it: a CCM and a CSI driver."""
