"""The names that a tenant has in the operator's zones, and the mark by which its records are known."""

from dataclasses import dataclass
from typing import Any

from tenantry.fleet.schema.dns import API_LABEL
from tenantry.fleet.tenant import Tenant


@dataclass(frozen=True)
class DnsName:
    name: str
    zone: str
    # The key of the listener that it leads to, or None for the API.
    listener: str | None


def names_of(tenant: Tenant[Any]) -> list[DnsName]:
    labels = [(None, API_LABEL), *((key, each.name or key) for key, each in tenant.spec.listeners.items())]
    return [
        DnsName(tenant.dns_name(label, zone), zone, listener)
        for zone in tenant.dns_zones
        for listener, label in labels
    ]


def owner_mark(tenant: str, ca_fingerprint: str) -> str:
    """Returns the mark, in format 1. The CA tells the tenant from one of the same name in another fleet."""
    return f"tenantry/1 tenant={tenant} ca={ca_fingerprint[:16]}"
