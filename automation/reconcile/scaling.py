"""Takes orders for a tenant's scaled pools."""

from collections.abc import Callable
from dataclasses import dataclass

from tenantry.automation.reconcile import scaling_rules
from tenantry.automation.reconcile.assessor import Assessor
from tenantry.automation.reconcile.decision import blocked_scaling
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.fleet.errors import InputError
from tenantry.fleet.scaling.orders import ScaledPool
from tenantry.fleet.scaling.record import NodeRecord, PoolNodes
from tenantry.fleet.suggestions import suggestion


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

    def record_obstacle(self, name: str, obstacle: str) -> None:
        """Records why the tenant's orders wait, if it has any, for when it cannot be reconciled at all."""
        if due := self.assessor.orders_due(self.assessor.record_of(name)):
            (reason, message), now = blocked_scaling(due, obstacle), self.assessor.clock.now()
            self.assessor.stores.records.update(
                name, lambda record: record.with_condition("Scaled", False, reason, message, now=now)
            )

    def require_scalable(self, name: str) -> None:
        fleet, settings = self.assessor.desired.fleet, self.assessor.desired.settings
        if settings.policy_for(name).paused:
            raise InputError(f"`runner` in fleet.yaml pauses {name}, so it is not scaled. Remove `paused`.")
        if not (name in fleet.tenants or name in fleet.findings):
            raise InputError(f"The file of {name} is gone, so it is left as it is. Put the file back.")
        if name in settings.destroy:
            raise InputError(f"`runner.destroy` names {name}, so it is not scaled. Remove the name.")
