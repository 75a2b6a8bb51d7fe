"""A tenant's resources on Proxmox VE."""

from components.sites.proxmox.site import ProxmoxComponents

COMPONENTS = ProxmoxComponents
