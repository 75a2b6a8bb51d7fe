"""What pulumi-proxmoxve cannot do: it crashes on storage, and its creates cannot be repeated."""

from provider.sites.proxmox.firewall import Firewall
from provider.sites.proxmox.pool import Pool
from provider.sites.proxmox.power import ProxmoxPower
from provider.sites.proxmox.storage import Storage
from provider.sites.proxmox.users import Token, User

POWER = ProxmoxPower

__all__ = ["POWER", "Firewall", "Pool", "Storage", "Token", "User"]
