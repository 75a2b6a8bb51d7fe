"""Warns of a network plugin's settings that the VMs' source filters would defeat."""

from collections.abc import Iterator
from typing import Any

from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.plan.machine_config import value_at
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.network import firewall
from tenantry.sites.proxmox.settings import ProxmoxSettings

_TUNNEL = "remove this, so that Cilium uses its tunnel"
# By the path in Cilium's values: the values with which a node sends from an address that is not its own.
_FOREIGN_SOURCES: dict[str, tuple[tuple[object, ...], str]] = {
    "routingMode": (("native",), f"pods on different nodes could not reach each other; {_TUNNEL}"),
    "enableIPv4Masquerade": ((False,), "pods could reach nothing outside the cluster; remove this"),
}


def warnings(tenant: Tenant[ProxmoxSettings]) -> Iterator[Finding]:
    for location, values in _cilium_values(tenant):
        for path, (harmful, outcome) in _FOREIGN_SOURCES.items():
            if value_at(values, path) in harmful and firewall.is_wanted(tenant):
                problem = "the site's firewall drops what a node sends from a pod's address"
                yield _finding(tenant, (*location, path), f"{problem}, so {outcome}")


def _cilium_values(tenant: Tenant[ProxmoxSettings]) -> Iterator[tuple[Location, dict[str, Any]]]:
    settings = tenant.settings
    if settings.cni == "cilium":
        yield ("cilium", "values"), settings.cilium.values
    for name, add_on in settings.add_ons.items():
        if add_on.chart == "cilium":
            yield ("addOns", name, "values"), add_on.values


def _finding(tenant: Tenant[ProxmoxSettings], location: Location, message: str) -> Finding:
    spec = tenant.spec
    is_own = location[1] in spec.add_ons if location[0] == "addOns" else "cilium" in spec.model_fields_set
    if is_own:
        return tenant.document.finding(location, message)
    return tenant.fleet_document.finding(("defaults", *location), message)
