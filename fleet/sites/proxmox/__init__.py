"""Proxmox VE as a kind of site."""

from fleet.sites.proxmox.site import ProxmoxSite

SITE = ProxmoxSite
