"""Checks and plans a tenant of a static site, from the files alone."""

from collections.abc import Iterator

from tenantry.fleet.checks import listeners
from tenantry.fleet.findings import Finding, invalid_field
from tenantry.fleet.plan.cluster import (
    API_PORT,
    TALOS_CONTRACT,
    TALOS_PORT,
    UNALLOCATED,
    ClusterPlan,
    Link,
    static_machines,
)
from tenantry.fleet.plan.prerequisites import Prerequisite, outside_services
from tenantry.fleet.schema.tenant_file import location_of
from tenantry.fleet.tenant import Tenant
from tenantry.sites.plans import ADDRESSES, Claim, SitePlan
from tenantry.sites.static.settings import StaticSettings

StaticTenant = Tenant[StaticSettings]


def check_tenant(tenant: StaticTenant) -> Iterator[Finding]:
    """Says why the site's machines cannot hold the tenant."""
    if (own := tenant.site.tenants.get(tenant.name)) is None:
        yield invalid_field(
            ("site",),
            f"it has no machines there; the operator gives them under the site's `tenants.{tenant.name}`",
        )
        return
    if not (own.vip or tenant.is_hosted):
        remedy = f"the operator sets the site's `tenants.{tenant.name}.vip`"
        yield invalid_field(("site",), f"a control plane of machines needs a VIP; {remedy}")
    first, last = own.machines
    for name, pool in tenant.pools.items():
        if pool.addresses is None:
            yield invalid_field(
                location_of(name),
                f"site {tenant.spec.site} makes no VMs; list its machines as `addresses`",
            )
        for index, address in enumerate(pool.addresses or ()):
            if not first <= address <= last:
                yield invalid_field(
                    (*location_of(name), "addresses", index),
                    f"this tenant's machines are in {first}-{last}",
                )
    settings = tenant.settings
    yield from _check_load_balancers(tenant)
    if tenant.spec.firewall.has_rules:
        yield invalid_field(("firewall",), "a static site has no firewall; remove this")
    for field, inner in (("podSubnet", settings.pod_subnet), ("serviceSubnet", settings.service_subnet)):
        if inner.overlaps(own.subnet):
            yield invalid_field(
                (field,), f"{inner} overlaps the nodes' network {own.subnet}; set another range"
            )


def _check_load_balancers(tenant: StaticTenant) -> Iterator[Finding]:
    if span := tenant.site.tenants[tenant.name].load_balancers:
        yield from listeners.check_range(tenant, *span)
    elif tenant.settings.load_balancer:
        field = "listeners" if tenant.spec.listeners else "loadBalancer"
        yield invalid_field((field,), "needs addresses; the operator gives them as `loadBalancers`")


def claims(tenant: StaticTenant) -> Iterator[Claim]:
    """Yields the address ranges that no other tenant may have."""
    own = tenant.site.tenants.get(tenant.name)
    for first, last in own.spans.values() if own else ():
        yield Claim(
            ADDRESSES,
            f"addresses {first}-{last}",
            ("site",),
            int(first),
            int(last),
            "change one in fleet.yaml",
        )


def plan_cluster(tenant: StaticTenant) -> SitePlan:
    """Returns the tenant's plan, which follows from the files alone."""
    own = tenant.site.tenants[tenant.name]
    cluster = ClusterPlan(
        tenant=tenant,
        api_address=own.vip if own.vip and not tenant.is_hosted else UNALLOCATED,
        subnet=own.subnet,
        machines=tuple(static_machines(tenant, Link(own.link, own.gateway))),
        image_factory=tenant.site.image_factory,
        site_address="static",
        contract=TALOS_CONTRACT,
        recorded_ca=None,
        load_balancers=own.load_balancers or (),
        never_bootstrapped=False,
        connection={},
    )
    return SitePlan(cluster=cluster)


def prerequisites(tenant: StaticTenant) -> list[Prerequisite]:
    """Returns what the operator must supply for the tenant."""
    own = tenant.site.tenants[tenant.name]
    addresses = ", ".join(str(each.address) for each in static_machines(tenant))
    machines = f"{addresses}, in Talos maintenance mode. Each keeps its address, and loses /dev/sda."
    if tenant.is_hosted:
        network = f"{own.subnet}, in which the machines reach each other."
        route = f"to the machines, on TCP port {TALOS_PORT}."
    else:
        network = (
            f"one layer-2 segment for {own.subnet}, on {own.link} of each control-plane machine. "
            f"Nothing else may use {own.vip}."
        )
        route = f"to the machines and {own.vip}, on TCP ports {TALOS_PORT} and {API_PORT}."
    return [
        *([Prerequisite("Machines", machines)] if addresses else ()),
        Prerequisite("Network", network),
        *outside_services(
            tenant, "Talos's own name servers" if own.gateway else "the name servers that DHCP gives them"
        ),
        Prerequisite("Route from the runner", route),
    ]
