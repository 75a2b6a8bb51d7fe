"""Holds the Hetzner resources that our own provider serves.

Unlike those of Hetzner's plugin, their creates can be repeated after a run was killed.
"""

from tenantry.sites.hetzner.resources.firewall import Firewall
from tenantry.sites.hetzner.resources.load_balancer import LoadBalancer
from tenantry.sites.hetzner.resources.network import Network
from tenantry.sites.hetzner.resources.placement_group import PlacementGroup
from tenantry.sites.hetzner.resources.primary_ip import PrimaryIp
from tenantry.sites.hetzner.resources.server import Server

__all__ = ["Firewall", "LoadBalancer", "Network", "PlacementGroup", "PrimaryIp", "Server"]
