"""Asks the management cluster which address a cloud's firewall must lead to."""

from ipaddress import IPv4Address
from typing import Any

from tenantry.clients.hosted.endpoint import address_of
from tenantry.fleet.tenant import Tenant


def endpoint_in_rules(tenant: Tenant[Any]) -> IPv4Address | None:
    """Returns a hosted control plane's address, if it has one and the tenant's rules name it."""
    return address_of(tenant) if tenant.is_hosted and tenant.spec.firewall.egress is not None else None
