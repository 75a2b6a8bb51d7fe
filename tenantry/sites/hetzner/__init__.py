"""Hetzner Cloud: a project for each tenant, with servers that boot Talos from a snapshot."""
