"""Finds what would stop a run half way: a limit of the project, or a protected server."""

from collections.abc import Iterator
from itertools import chain

from tenantry.fleet.findings import Finding, failed
from tenantry.sites.cloud.plan.marks import Stage
from tenantry.sites.hetzner.plan import firewall
from tenantry.sites.hetzner.plan.model import HetznerPlan, HetznerTenant
from tenantry.sites.hetzner.plan.snapshot import Catalog, Snapshot

MAX_USER_DATA_BYTES = 32 * 1024
_MAX_NETWORK_MEMBERS = 100


def home_location(tenant: HetznerTenant) -> str:
    """Returns where a new tenant's private network goes: to its control plane, or else its first pool."""
    return tenant.site.location_of(next(iter(tenant.virtual_pools.values()), tenant.spec.control_plane))


def check_locations(tenant: HetznerTenant, catalog: Catalog) -> Iterator[Finding]:
    used = {home_location(tenant), *map(tenant.site.location_of, tenant.virtual_pools.values())}
    for location in sorted(used - catalog.zones.keys()):
        yield failed(
            "location-unknown",
            f"Hetzner has no location {location}; it has {', '.join(sorted(catalog.zones))}",
        )


def check_limits(plan: HetznerPlan, snapshot: Snapshot) -> Iterator[Finding]:
    """Counts all that the project holds at the run's peak, since what leaves is deleted last."""
    name = plan.tenant.name
    limits = plan.tenant.site.limits_of(name)
    cores = {each.name: each.type.cores for each in snapshot.servers}
    planned_cores = {each.name: each.machine.size.cpu for each in plan.servers}
    addresses = {each.name for each in snapshot.primary_ips}
    balancers = {each.name for each in snapshot.load_balancers}
    counts = {
        "servers": (len(cores), len(cores | planned_cores), limits.servers),
        "cores": (sum(cores.values()), sum((cores | planned_cores).values()), limits.cores),
        "primaryIps": (
            len(addresses),
            len(addresses | {each.primary_ip for each in plan.servers}),
            limits.primary_ips,
        ),
        "loadBalancers": (
            len(balancers),
            len(balancers | {each.name for each in plan.load_balancers}),
            limits.load_balancers,
        ),
    }
    for field, (now, peak, limit) in counts.items():
        # A project that is over its limit already may still shrink.
        if limit is not None and peak > max(limit, now):
            yield failed(
                "project-limit",
                f"the project would go from {now} to {peak}, but `projectLimits.{field}` is {limit}; ask for "
                "less, or have Hetzner raise the limit and then raise it in fleet.yaml",
            )


def check_firewall(plan: HetznerPlan) -> Iterator[Finding]:
    rules = [*plan.firewall.rules, *chain.from_iterable(plan.firewall.load_balancer_rules.values())]
    if problem := firewall.size_problem(rules):
        yield failed("firewall-full", problem)


def check_network(plan: HetznerPlan, snapshot: Snapshot) -> Iterator[Finding]:
    """Counts the private network's members at the run's peak."""
    live = {each.private_address for each in snapshot.servers}
    live |= {each.private_address for each in snapshot.load_balancers}
    planned = {each.machine.private_address for each in plan.servers}
    planned |= {each.private_address for each in plan.load_balancers}
    if (peak := len((live | planned) - {None})) > _MAX_NETWORK_MEMBERS:
        yield failed(
            "no-room",
            f"the private network would have {peak} servers and load balancers, with those that are yet to "
            f"leave, and Hetzner takes {_MAX_NETWORK_MEMBERS}; ask for fewer and larger nodes",
        )


def check_protection(plan: HetznerPlan, snapshot: Snapshot) -> Iterator[Finding]:
    for name, server in snapshot.servers_of(plan.tenant.name).items():
        stays = name in plan.tenant.virtual_nodes and server.stage is Stage.STARTED
        if server.is_protected and not stays:
            yield failed(
                "server-protected",
                f"{name} would be deleted, but someone has protected it; keep the node, or lift the "
                "protection",
                f"hcloud server disable-protection {server.id} delete rebuild",
            )
