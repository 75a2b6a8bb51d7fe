"""Checks a site's further networks, and a tenant's use of them, from the files alone."""

from collections.abc import Iterator
from itertools import combinations

from tenantry.fleet.findings import Finding, invalid_field
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE, location_of
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant
from tenantry.sites.plans import Claim
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.network.records import networks_in_use
from tenantry.sites.proxmox.settings import ProxmoxSettings


def check_site(site: ProxmoxSettings) -> Iterator[Finding]:
    ranges = {"network": site.network.cidr, **{name: each.cidr for name, each in site.networks.items()}}
    for (other, taken), (name, cidr) in combinations(ranges.items(), 2):
        if cidr.overlaps(taken):
            problem = f"{cidr} overlaps {taken}, which is the `cidr` of `{other}`"
            yield invalid_field(("networks", name, "cidr"), f"{problem}; give each network its own")
    for tenant, grant in site.tenants.items():
        for name in sorted(grant.networks.keys() - site.networks.keys()):
            remedy = suggestion(name, site.networks) if site.networks else "add it to the site's `networks`"
            yield invalid_field(("tenants", tenant, "networks"), f"the site has no network {name}; {remedy}")


def check_grants(tenant: Tenant[ProxmoxSettings]) -> Iterator[Finding]:
    """Refuses a network that the tenant was not given. It does not tell which others the site has."""
    granted = tenant.site.grant(tenant.name).networks.keys() & tenant.site.networks.keys()
    for pool_name, pool in tenant.virtual_pools.items():
        for index, name in enumerate(pool.networks):
            if name not in granted:
                choice = f"choose from {', '.join(sorted(granted))}, or " if granted else ""
                yield invalid_field(
                    (*location_of(pool_name), "networks", index),
                    f"this tenant is not granted a network {name}; {choice}ask the operator to list it as "
                    f"`sites.{tenant.spec.site}.tenants.{tenant.name}.networks` in fleet.yaml",
                )


def check_addresses(tenant: Tenant[ProxmoxSettings], layout: Layout) -> Iterator[Finding]:
    settings, subnets = tenant.settings, {"the nodes' network": layout.subnet}
    workers = sum(pool != CONTROL_PLANE for pool in tenant.virtual_nodes.values())
    for name in networks_in_use(tenant):
        block = layout.networks[name]
        for key, network in (("podSubnet", settings.pod_subnet), ("serviceSubnet", settings.service_subnet)):
            if network.overlaps(block.subnet):
                problem = f"{network} overlaps network {name}, {block.subnet}"
                yield invalid_field((key,), f"{problem}; set another range")
        for other in (other for other, subnet in subnets.items() if subnet.overlaps(block.subnet)):
            problem = f"network {name}, {block.subnet}, overlaps {other}"
            yield invalid_field(
                ("id",), f"{problem}; change the site's `tenants.{tenant.name}` in fleet.yaml"
            )
        subnets[f"network {name}"] = block.subnet
        # A worker has one offset on every network, so the workers of other pools use up this one's too.
        room = len(layout.slots(control_plane=False, networks=[name]))
        if room < workers <= len(layout.slots(control_plane=False)):
            problem = (
                f"{block.first}-{block.last}, on network {name}, has room for {room} workers, not {workers}"
            )
            yield invalid_field(
                ("pools",), f"{problem}; ask for fewer, or ask the operator for a larger range"
            )


def claims(tenant: Tenant[ProxmoxSettings], layout: Layout) -> Iterator[Claim]:
    """Yields the tenant's part of each network that it is granted.

    Nothing is routed to these networks, so another site or another segment may use the same addresses.
    """
    for name, block in layout.networks.items():
        remedy = f"change the `networks.{name}` of one under the site's `tenants` in fleet.yaml"
        first, last, segment = block.first, block.last, block.segment
        for endpoint in tenant.site.endpoints:
            space, addresses = f"{endpoint} {segment}", f"addresses {first}-{last} of network {name}"
            yield Claim(f"{space} addresses", addresses, ("id",), int(first), int(last), remedy)
            group = None if block.has_own_segment else "shared"
            yield Claim(space, str(segment), ("id",), remedy=remedy, group=group)
