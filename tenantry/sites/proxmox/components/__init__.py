"""The Pulumi components of a tenant on Proxmox VE."""
