"""A tenant's resources on Proxmox VE."""

from tenantry.sites.proxmox.components.site import ProxmoxComponents

COMPONENTS = ProxmoxComponents
