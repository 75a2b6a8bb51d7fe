"""The models of fleet.yaml and of a tenant file."""
