"""Holds the Proxmox resources that our own provider serves.

pulumi-proxmoxve cannot serve them: it crashes on storage, and its creates cannot be repeated.
"""

from tenantry.sites.proxmox.resources.firewall import Firewall
from tenantry.sites.proxmox.resources.on_site import SiteGuard
from tenantry.sites.proxmox.resources.pool import ResourcePool
from tenantry.sites.proxmox.resources.storage import Storage
from tenantry.sites.proxmox.resources.users import Token, User

__all__ = ["Firewall", "ResourcePool", "SiteGuard", "Storage", "Token", "User"]
