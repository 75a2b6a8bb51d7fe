"""Proxmox VE as a kind of site."""

from tenantry.sites.proxmox.kind import ProxmoxSite

SITE = ProxmoxSite
