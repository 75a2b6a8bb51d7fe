"""Compares a node record with what was last applied, and judges a site's refusal. Nothing here does I/O."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from tenantry.automation.reconcile.record import AppliedPool
from tenantry.automation.terminal import counted
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.scaling import names, orders
from tenantry.fleet.scaling.orders import ScaledPool
from tenantry.fleet.scaling.record import NodeRecord, PoolNodes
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
            nodes.pools.get(name) or pool.entry,
            pool.nodes,
            pool.retired,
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


def leaving(applied: Mapping[str, AppliedPool], nodes: NodeRecord) -> set[str]:
    """Returns the nodes of the last run that are ordered to leave."""
    ordered = {node for entry in nodes.pools.values() for node in entry.leaving}
    return {node for pool in applied.values() for node in pool.nodes if node in ordered}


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
            retired=names.in_order(names.of_pool(cluster.tenant.name, name, cluster.tenant.spec.retired)),
            leaving=names.in_order(unreachable & {*given.pools.get(name, PoolNodes()).leaving}),
        )
    return pools


def shortage_in(error: TenantryError, site: SiteSettings) -> Shortage | None:
    """Says how the site has shown that it has no room, if that is why a run failed."""
    if isinstance(error, RefusalError):
        return Shortage.PLANNED if any(each.code in _NO_ROOM_CODES for each in error.findings) else None
    is_met = any(re.search(each, str(error)) for each in kind_of(site).no_room_failures)
    return Shortage.MET if is_met else None


@dataclass(frozen=True)
class Given:
    """The node record as one run has it, less the nodes that the run has given up."""

    nodes: NodeRecord
    # The nodes that had no machine when the run began, the largest last. No other is ever given up.
    new: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    # Why not even the last of those could be made.
    reason: str = ""

    @classmethod
    def of(
        cls, nodes: NodeRecord, applied: Mapping[str, AppliedPool], machines: Callable[[], Mapping[str, str]]
    ) -> Self:
        """`machines` gives each machine's status. It is called only if a node may be new."""
        made = {node for pool in applied.values() for node in pool.nodes}
        by_size = sorted(nodes.pools, key=lambda name: applied[name].memory if name in applied else 0)
        asked = [node for name in by_size for node in nodes.pools[name].nodes if node not in made]
        statuses = machines() if asked else {}
        return cls(nodes, tuple(node for node in asked if statuses.get(node, "gone") == "gone"))

    @property
    def refusal(self) -> str:
        return f"The site had no room for {', '.join(names.in_order(self.refused))}:\n{self.reason}"

    def fewer(self, error: TenantryError, shortage: Shortage, machines: Mapping[str, str]) -> Self | None:
        """Gives up one new node after a refused plan, and otherwise all that do not run. None if none can."""
        unmade = [node for node in self.new if machines.get(node) != "running"]
        if not (chosen := unmade if shortage is Shortage.MET else unmade[-1:]):
            return None
        pools = {
            name: orders.with_refusal(entry, chosen, machines) for name, entry in self.nodes.pools.items()
        }
        return replace(
            self,
            nodes=NodeRecord(pools=pools),
            new=tuple(node for node in self.new if node not in chosen),
            refused=(*self.refused, *chosen),
            reason="\n".join(map(str, error.findings)) if isinstance(error, RefusalError) else str(error),
        )

    def settled(self, newest: NodeRecord, pools: Mapping[str, AppliedPool]) -> NodeRecord:
        """Returns the node record once this run has left these pools."""

        def entry(name: str, pool: AppliedPool) -> PoolNodes:
            asked = orders.with_refusal(newest.pools.get(name, PoolNodes()), self.refused, pool.leaving)
            return orders.after_run(asked, self.nodes.pools.get(name, PoolNodes()), pool.nodes, pool.leaving)

        return NodeRecord(pools={name: entry(name, pool) for name, pool in pools.items()})
