"""The client for Proxmox VE sites."""

from tenantry.sites.proxmox.api.audit import audit
from tenantry.sites.proxmox.api.doctor import examine
from tenantry.sites.proxmox.api.inventory import inventory
from tenantry.sites.proxmox.api.leftovers import forget, settle, sweep
from tenantry.sites.proxmox.api.machines import discard, start
from tenantry.sites.proxmox.api.rights import explain
from tenantry.sites.proxmox.api.snapshots import observe, record
from tenantry.sites.proxmox.api.volumes import kept_volumes

__all__ = [
    "audit",
    "discard",
    "examine",
    "explain",
    "forget",
    "inventory",
    "kept_volumes",
    "observe",
    "record",
    "settle",
    "start",
    "sweep",
]
