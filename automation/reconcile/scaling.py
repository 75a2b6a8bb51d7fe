"""Takes orders for a tenant's scaled pools, and has each run carry out those that it finds."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.reconcile import scaling_rules
from tenantry.automation.reconcile.assessor import Assessor
from tenantry.automation.reconcile.record import AppliedPool, Refused, TenantRecord
from tenantry.clients.scaling.store import Change
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.scaling import orders
from tenantry.fleet.scaling.orders import ScaledPool
from tenantry.fleet.scaling.record import NodeRecord, PoolNodes, Refusal
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant
from tenantry.sites.plans import SitePlan


@dataclass(frozen=True)
class Scaler:
    """Serves the pools as they were last applied. Their files may be broken, or wait for a wave."""

    assessor: Assessor

    def pools_of(self, record: TenantRecord) -> dict[str, ScaledPool]:
        """Reads the tenant's node record."""
        if not (record.applied and record.applied.has_node_record):
            return {}
        nodes = self.assessor.stores.node_records.get(self.assessor.desired.fleet, record.tenant)
        return scaling_rules.pools_of(record.tenant, record.applied.pools, nodes)

    def order(self, record: TenantRecord, pool: str, change: Callable[[ScaledPool], PoolNodes]) -> PoolNodes:
        """Writes the change to the node record, and returns the pool's entry. It starts no run."""
        self.require_scalable(record.tenant)
        name, applied = record.tenant, record.applied
        pools = applied.pools if applied and applied.has_node_record else {}
        if pool not in pools:
            raise InputError(f"{name} has no pool {pool!r} with `min` and `max`; {suggestion(pool, pools)}")

        def changed(nodes: NodeRecord) -> NodeRecord:
            return nodes.with_pool(pool, change(scaling_rules.pools_of(name, pools, nodes)[pool]))

        return self.assessor.stores.node_records.update(self.assessor.desired.fleet, name, changed).pools[
            pool
        ]

    def require_scalable(self, name: str) -> None:
        settings = self.assessor.desired.settings
        if settings.policy_for(name).paused:
            raise InputError(f"`runner` in fleet.yaml pauses {name}, so it is not scaled. Remove `paused`.")
        if name in settings.destroy:
            raise InputError(f"`runner.destroy` names {name}, so it is not scaled. Remove the name.")


@dataclass
class OrdersInRun:
    """One run's dealings with the node record: what it is given, what it gives up, and what it reports."""

    assessor: Assessor
    tenant: Tenant[SiteSettings]
    record: TenantRecord
    # All that a tenant without a node record is asked for.
    nodes: NodeRecord
    # By node.
    refused: dict[str, Refusal] = field(default_factory=dict)
    _has_grown: bool = False

    def carry_out(self, up: Callable[[NodeRecord], StoredStack]) -> StoredStack:
        """Runs `up`, and again with fewer new nodes for as long as the site has no room for them."""
        self._update(lambda nodes: nodes)
        while True:
            try:
                return up(self.nodes)
            except TenantryError as error:
                if not (self._asks_for_more and self._give_up(error)):
                    raise

    def settle(self, plan: SitePlan | None) -> dict[str, AppliedPool]:
        """Writes down what a run that succeeded has left, and returns the same for the runner's record."""
        pools, given = scaling_rules.applied_pools(plan, self.nodes) if plan else {}, self.nodes

        def settled(nodes: NodeRecord) -> NodeRecord:
            return NodeRecord(
                pools={
                    name: orders.after_run(
                        nodes.pools.get(name, PoolNodes()),
                        given.pools.get(name, PoolNodes()),
                        pool.nodes,
                        pool.leaving,
                    )
                    for name, pool in pools.items()
                }
            )

        self._has_grown = self._asks_for_more
        self._update(settled)
        return pools

    def last_refusal(self, now: datetime) -> Refused | None:
        """Returns this run's refusal, or else the one before it, unless new nodes have found room since."""
        if self.refused:
            return Refused(
                at=now, message=self.assessor.sanitize(scaling_rules.describe_refusals(self.refused))
            )
        return None if self._has_grown else self.record.refused

    @property
    def _applied(self) -> Mapping[str, AppliedPool]:
        return self.record.applied.pools if self.record.applied else {}

    @property
    def _asks_for_more(self) -> bool:
        return any(self._unmade().values())

    def _unmade(self, running: Collection[str] = ()) -> dict[str, list[str]]:
        """Returns the nodes that are asked for and not known to be made, by pool."""
        made = {*running, *(node for pool in self._applied.values() for node in pool.nodes)}
        return {
            name: [node for node in entry.nodes if node not in made]
            for name, entry in self.nodes.pools.items()
        }

    def _give_up(self, error: TenantryError) -> bool:
        """Refuses new nodes if the error says that the site has no room. Returns whether there were any."""
        shortage = scaling_rules.shortage_in(error, self.tenant.site)
        if shortage is None:
            return False
        machines = self._machines()
        unmade = self._unmade([node for node, status in machines.items() if status == "running"])
        chosen = scaling_rules.to_give_up(unmade, self._applied, shortage)
        refusal = Refusal(message=self.assessor.sanitize(scaling_rules.reason_in(error)), is_no_room=True)
        self.refused |= dict.fromkeys(chosen, refusal)

        def refused(nodes: NodeRecord) -> NodeRecord:
            pools = {
                name: orders.with_refusal(entry, chosen, refusal, machines)
                for name, entry in nodes.pools.items()
            }
            return nodes.with_fields(pools=pools)

        self._update(refused)
        return bool(chosen)

    def _machines(self) -> dict[str, str]:
        """Reads the status of each of the tenant's machines."""
        assessor = self.assessor
        inventory = assessor.stores.observations.inventory_of(
            assessor.desired.fleet, self.tenant.spec.site, self.record, assessor.clock.time()
        )
        if inventory is None or self.tenant.name not in inventory.tenants:
            raise TenantryError(
                f"Site {self.tenant.spec.site} has no room, and does not list {self.tenant.name}."
            )
        return {node: each.status for node, each in inventory.tenants[self.tenant.name].machines.items()}

    def _update(self, change: Change) -> None:
        if self.tenant.has_ccm and (self.tenant.scaled_pools or self._applied):
            fleet = self.assessor.desired.fleet
            self.nodes = self.assessor.stores.node_records.update(fleet, self.tenant.name, change)
        else:
            self.nodes = change(self.nodes)
