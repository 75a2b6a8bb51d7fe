"""Compares a node record with what was last applied, and judges a site's refusal. Nothing here does I/O."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from tenantry.automation.reconcile.record import AppliedPool
from tenantry.automation.terminal import counted
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.scaling import names
from tenantry.fleet.scaling.orders import ScaledPool
from tenantry.fleet.scaling.record import NodeRecord, PoolNodes, Refusal
from tenantry.fleet.schema.site import SiteSettings
from tenantry.sites import kind_of
from tenantry.sites.plans import SitePlan

# The refusals that fewer nodes may get past, on any kind of site.
_NO_ROOM_CODES = {"no-room", "no-host-fits", "project-limit", "user-cfg-full", "server-type-unavailable"}


class Shortage(Enum):
    # A plan was refused. Some of the new nodes may fit.
    PLANNED = auto()
    # The site has made all that it could.
    MET = auto()


def pools_of(tenant: str, applied: Mapping[str, AppliedPool], nodes: NodeRecord) -> dict[str, ScaledPool]:
    """Returns each pool with its entry. One that the node record lacks is as the last run left it."""
    return {
        name: ScaledPool(
            tenant,
            name,
            pool.min,
            pool.max,
            nodes.pools.get(name) or PoolNodes(nodes=pool.nodes, leaving=pool.leaving),
            pool.nodes,
        )
        for name, pool in applied.items()
    }


def orders_due(applied: Mapping[str, AppliedPool], nodes: NodeRecord) -> str:
    """Says what the node record asks for that no run has done, or nothing."""
    due = []
    for name, pool in applied.items():
        entry = nodes.pools.get(name)
        if entry and ({*entry.nodes}, {*entry.leaving}) != ({*pool.nodes}, {*pool.leaving}):
            going = names.in_order({*entry.leaving} & {*pool.nodes})
            without = f", without {', '.join(going)}" if going else ""
            due.append(
                f"pool {name} goes from {len(pool.nodes)} to {counted(len(entry.nodes), 'node')}{without}"
            )
    return ", and ".join(due)


def applied_pools(plan: SitePlan, given: NodeRecord) -> dict[str, AppliedPool]:
    """Returns the scaled pools as they are once the plan is applied."""
    cluster, pools = plan.cluster, {}
    unreachable = {each.machine.name for each in cluster.leaving if not each.is_reachable}
    for name, pool in cluster.tenant.scaled_pools.items():
        size = plan.size_of_a_new_node(name)
        pools[name] = AppliedPool(
            min=pool.count,
            max=pool.most,
            cpu=size.cpu,
            memory=size.memory,
            disk=size.disk,
            labels={**cluster.node_labels, **pool.labels},
            taints=[each.model_dump() for each in pool.taints],
            nodes=names.in_order(each.name for each in cluster.machines if each.pool == name),
            leaving=names.in_order(unreachable & {*given.pools.get(name, PoolNodes()).leaving}),
        )
    return pools


def shortage_in(error: TenantryError, site: SiteSettings) -> Shortage | None:
    """Says how the site has shown that it has no room, if that is why a run failed."""
    if isinstance(error, RefusalError):
        return Shortage.PLANNED if any(each.code in _NO_ROOM_CODES for each in error.findings) else None
    is_met = any(re.search(each, str(error)) for each in kind_of(site).no_room_failures)
    return Shortage.MET if is_met else None


def reason_in(error: TenantryError) -> str:
    return "\n".join(map(str, error.findings)) if isinstance(error, RefusalError) else str(error)


def to_give_up(
    unmade: Mapping[str, Sequence[str]], applied: Mapping[str, AppliedPool], shortage: Shortage
) -> list[str]:
    """Chooses the nodes to refuse. After a refused plan, that is one of the largest."""
    by_size = sorted(unmade, key=lambda name: applied[name].memory if name in applied else 0)
    nodes = [node for name in by_size for node in unmade[name]]
    return nodes if shortage is Shortage.MET else nodes[-1:]


def describe_refusals(refused: Mapping[str, Refusal]) -> str:
    """Names the nodes, with the reason why not even the last one to be given up could be made."""
    return (
        f"The site had no room for {', '.join(names.in_order(refused))}:\n{[*refused.values()][-1].message}"
    )
