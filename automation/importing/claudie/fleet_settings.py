"""Works out what fleet.yaml must grant to the imported tenants."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Network, collapse_addresses

from tenantry.automation.importing.claudie import hetzner
from tenantry.automation.importing.claudie.notes import Notes
from tenantry.automation.importing.claudie.pools import Fields
from tenantry.automation.importing.claudie.tenants import TenantDraft
from tenantry.fleet.plan.external_services import DISCOVERY

# The servers' private network is the first of these that holds no static machine. None has pods or Services.
_NETWORKS = [IPv4Network(f"10.{number}.0.0/16") for number in range(96)]


def site_settings(tenants: Sequence[TenantDraft]) -> Fields:
    locations = [location for tenant in tenants for location in _locations(tenant)]
    site: Fields = {
        "kind": "hetzner",
        "token": {"env": "HCLOUD_TOKEN_{tenant}"},
        "locations": [*dict.fromkeys(locations)],
    }
    if (balancer_type := _load_balancer_type(tenants)) != hetzner.load_balancer_type(0, 0):
        site["loadBalancerType"] = balancer_type
    if any(map(needs_kubespan, tenants)):
        site["discovery"] = f"https://{DISCOVERY}"
    if grants := {each.name: _grant(static) for each in tenants if (static := _static_addresses(each))}:
        site["tenants"] = grants
    return site


def dns_zones(tenants: Sequence[TenantDraft], notes: Notes) -> dict[str, Fields]:
    zones: dict[str, Fields] = {}
    every = {name for tenant in tenants for name in tenant.zones}
    for tenant in tenants:
        for name, dns in tenant.zones.items():
            outermost = min((each for each in every if f".{name}".endswith(f".{each}")), key=len)
            if outermost != name:
                reason = f"zones may not lie inside each other, so the new names end in {outermost} instead"
                notes.changed(dns.at("dnsZone"), reason)
            variable = re.sub(r"[^A-Z0-9]+", "_", f"CLOUDFLARE_TOKEN_{outermost.upper()}")
            zone = zones.setdefault(
                outermost, {"kind": "cloudflare", "token": {"env": variable}, "tenants": []}
            )
            zone["tenants"] = [*dict.fromkeys([*zone["tenants"], tenant.name])]
    return zones


def needs_kubespan(tenant: TenantDraft) -> bool:
    return bool(_static_addresses(tenant)) or len({*map(hetzner.network_zone, _locations(tenant))}) > 1


def _locations(tenant: TenantDraft) -> list[str]:
    return [pool["location"] for pool in tenant.pools.values() if "location" in pool]


def _static_addresses(tenant: TenantDraft) -> list[IPv4Network]:
    return [IPv4Network(each) for pool in tenant.pools.values() for each in pool.get("addresses", ())]


def _grant(static: list[IPv4Network]) -> Fields:
    """Grants exactly these addresses."""
    grant: Fields = {"static": [*map(str, collapse_addresses(static))]}
    network = next((each for each in _NETWORKS if not any(map(each.overlaps, static))), _NETWORKS[0])
    return grant | ({"network": str(network)} if network != _NETWORKS[0] else {})


def _load_balancer_type(tenants: Sequence[TenantDraft]) -> str:
    most_ports = most_targets = 0
    for tenant in tenants:
        for listener in tenant.fields.get("listeners", {}).values():
            pools = [tenant.pools[name] for name in listener["ports"][0]["pools"]]
            most_ports = max(most_ports, len(listener["ports"]))
            most_targets = max(most_targets, sum(each.get("min") or each.get("count", 0) for each in pools))
    return hetzner.load_balancer_type(most_ports, most_targets)
