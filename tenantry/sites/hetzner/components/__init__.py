"""The Pulumi components of a Hetzner tenant."""
