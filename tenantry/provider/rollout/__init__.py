"""The order in which a cluster's nodes are joined, changed, upgraded and removed."""
