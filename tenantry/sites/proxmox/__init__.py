"""Proxmox VE as a kind of site. `kind` is the way in."""
