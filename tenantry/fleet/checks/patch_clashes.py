"""Finds the parts of a patch that Talos refuses beside a document which Tenantry writes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tenantry.fleet.checks.written_patches import WrittenPatch
from tenantry.fleet.findings import Finding
from tenantry.fleet.tenant import Tenant


class _Clash(NamedTuple):
    # The field from which Tenantry writes the document.
    field: str
    kind: str
    # What to put in a document of that kind, which Talos merges with Tenantry's. Empty if the field does it.
    instead: str = ""


_CLASHES = {
    "machine.network.nameservers": _Clash("dns", "ResolverConfig"),
    "machine.network.searchDomains": _Clash("dns", "ResolverConfig", "searchDomains: {domains: [DOMAIN]}"),
    "machine.network.disableSearchDomain": _Clash(
        "dns", "ResolverConfig", "searchDomains: {disableDefault: true}"
    ),
    "machine.time.servers": _Clash("ntp", "TimeSyncConfig"),
    "machine.time.disabled": _Clash("ntp", "TimeSyncConfig", "enabled: false"),
    "machine.time.bootTimeout": _Clash("ntp", "TimeSyncConfig", "bootTimeout: TIME"),
}


def clashing_parts(tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    for path, clash in _CLASHES.items():
        if patch.at(path) and getattr(tenant.settings, clash.field):
            remedy = (
                f"write this patch: {{apiVersion: v1alpha1, kind: {clash.kind}, {clash.instead}}}"
                if clash.instead
                else f"put these in `{clash.field}`"
            )
            problem = f"Talos refuses this beside the {clash.kind} that Tenantry writes for `{clash.field}`"
            yield patch.finding(path, f"{problem}; remove it, and {remedy}")
    if patch.at(path := "machine.features.stableHostname"):
        problem = "Talos refuses this beside the HostnameConfig in which Tenantry names each node"
        yield patch.finding(path, f"{problem}; remove it")
    if patch.kind == "ExistingVolumeConfig" and any(
        disk.name == patch.at("name") for pool in patch.pools.values() for disk in pool.disks
    ):
        problem = "Talos refuses this beside the UserVolumeConfig that Tenantry writes for `disks`"
        yield patch.finding("name", f"{problem}; choose another name")
