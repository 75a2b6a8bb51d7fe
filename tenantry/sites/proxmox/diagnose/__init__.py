"""Turns what was read from a Proxmox site into findings and remedies. Nothing here calls the API."""
