"""The client for Proxmox VE sites."""

from clients.sites.proxmox.observing import observe, record
from clients.sites.proxmox.volumes import kept_volumes

__all__ = ["kept_volumes", "observe", "record"]
