"""Checks and plans a Hetzner tenant. Nothing here uses the network or Pulumi."""
