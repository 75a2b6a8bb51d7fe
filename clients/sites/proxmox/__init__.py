"""The client for Proxmox VE sites."""

from clients.sites.proxmox.auditing import audit
from clients.sites.proxmox.examining import examine
from clients.sites.proxmox.inventory import inventory
from clients.sites.proxmox.leftovers import forget, settle, sweep
from clients.sites.proxmox.observing import observe, record
from clients.sites.proxmox.power import discard, start
from clients.sites.proxmox.rights import explain
from clients.sites.proxmox.volumes import kept_volumes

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
