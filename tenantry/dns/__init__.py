"""Keeps tenants' records in the operator's DNS zones."""

from collections.abc import Mapping
from typing import Any

from tenantry.dns.zone import Zone


def zone_at(connection: Mapping[str, Any], credential: str) -> Zone:
    """Returns the zone that `DnsZone.connection` describes. A client is imported only when it is used."""
    if connection["kind"] == "cloudflare":
        from tenantry.dns.cloudflare import CloudflareZone

        return CloudflareZone(connection["domain"], connection["endpoint"], credential)
    from tenantry.dns.rfc2136 import Rfc2136Zone, TsigKey

    key = TsigKey(connection["key_name"], connection["algorithm"], credential)
    return Rfc2136Zone(connection["domain"], connection["server"], int(connection["port"]), key)
