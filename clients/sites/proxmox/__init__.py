"""The client for Proxmox VE sites."""

from clients.sites.proxmox.observing import holds, observe
from clients.sites.proxmox.volumes import kept_volumes

__all__ = ["holds", "kept_volumes", "observe"]
