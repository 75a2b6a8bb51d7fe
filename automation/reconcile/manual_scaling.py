"""Gives a pool a size by hand, and runs the tenant until it has it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tenantry.automation.engine.cancellation import Cancellation
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.state.locks import HeldError
from tenantry.automation.reconcile import scaling_rules
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.decision import Request
from tenantry.automation.reconcile.observed import ObservedTenant
from tenantry.automation.reconcile.reconciler import Reconciler
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.automation.reconcile.scaling import Scaler
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError, bullet_list
from tenantry.fleet.scaling import names
from tenantry.fleet.scaling.orders import ScaledPool
from tenantry.fleet.scaling.record import NodeRecord, PoolNodes
from tenantry.fleet.suggestions import suggestion

# The taint that upstream puts on a Node before it drains it.
_TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"


@dataclass(frozen=True)
class Scaled:
    nodes: Sequence[str]
    # Why the pool lacks its size, or the tenant is not ready.
    problems: Sequence[str]


def scale(assessor: Assessor, recorder: Recorder, name: str, pool: str, size: int) -> Scaled:
    Scaler(assessor).require_scalable(name)
    freshness = Freshness(assessor.clock.time(), thorough=True)
    observed = assessor.observe(assessor.record_of(name), freshness)
    nodes = _order(assessor, observed, pool, size)
    # Without a record of its last run, the files are all there is to go by.
    is_recorded = observed.record.applied is not None
    request = Request(manual=True, named=True, only_scale=is_recorded, always_run=not is_recorded)
    try:
        result = Reconciler(assessor, recorder, Cancellation(), orders=nodes).reconcile(
            name, request, freshness
        )
    except HeldError:
        if _has_node_record(assessor, observed.record):
            recorder.warn("The new size is recorded, and the tenant's next run carries it out.")
        raise
    if result.error:
        raise result.error
    after = assessor.observe(result.record, Freshness(assessor.clock.time(), thorough=True))
    applied, refused = result.record.applied, result.record.refused
    made = applied.pools[pool].nodes if applied and pool in applied.pools else ()
    problems = []
    if len(made) != size:
        # The record also keeps an earlier run's refusal.
        problems.append(
            refused.message
            if refused and refused.at.timestamp() >= freshness.since
            else f"It was asked for {size}. See: tenantry status {name}"
        )
    if after.health and (faults := assessor.apart_from_leaving(after.record, after.health.problems)):
        problems.append(bullet_list(f"{name} is not ready:", map(assessor.redact, faults)))
    return Scaled(made, problems)


def _order(assessor: Assessor, observed: ObservedTenant, pool: str, size: int) -> NodeRecord:
    """Writes the size to the node record, if the tenant has one, and returns that."""
    record, name = observed.record, observed.record.tenant
    if observed.site is None:
        raise TenantryError(assessor.last_read_of(record).error)
    if not observed.site.is_present:
        raise InputError(observed.site.damage or f"Its site does not have {name}. Run: tenantry up {name}")
    if observed.scaling_obstacle:
        raise TenantryError(f"Nothing was scaled, since {observed.scaling_obstacle}. Run: tenantry up {name}")
    bounded = _pool_of(assessor, observed, pool)
    machines = names.of_pool(name, pool, observed.site.machines)
    unready = (observed.health.unready if observed.health else None) or ()

    condemned = _condemned_by_the_autoscaler(assessor, record)

    def resized(nodes: NodeRecord) -> NodeRecord:
        entry = nodes.pools.get(pool, PoolNodes())
        # The record may be lost or behind, and the site never is.
        entry = entry.with_fields(nodes=names.in_order({*entry.nodes, *machines} - {*entry.leaving}))
        return nodes.with_pool(
            pool, replace(bounded, entry=entry, made=machines).resized(size, unready, condemned)
        )

    if _has_node_record(assessor, record):
        return assessor.stores.node_records.update(assessor.desired.fleet, name, resized)
    return resized(NodeRecord())


def _has_node_record(assessor: Assessor, record: TenantRecord) -> bool:
    applied = record.applied
    return applied.has_node_record if applied else assessor.desired.fleet.tenant(record.tenant).has_ccm


def _condemned_by_the_autoscaler(assessor: Assessor, record: TenantRecord) -> list[str]:
    if kubeconfig := assessor.kubeconfig(record):
        observer = assessor.stores.dependencies.observer
        with suppress(TemporaryError), observer.health_checker(kubeconfig, None) as checker:
            return [
                name for name, node in checker.tenant.nodes().items() if _TO_BE_DELETED in node.taint_keys
            ]
    return []


def _pool_of(assessor: Assessor, observed: ObservedTenant, pool: str) -> ScaledPool:
    """Returns the pool as it was last applied, or if no run is recorded, as its file has it."""
    fleet, name, applied = assessor.desired.fleet, observed.record.tenant, observed.record.applied
    if applied and pool in applied.pools:
        return scaling_rules.pools_of(name, applied.pools, NodeRecord())[pool]
    tenant = fleet.tenant(name)
    if pool in tenant.scaled_pools and not applied:
        written = tenant.pools[pool]
        return ScaledPool(name, pool, written.count, written.most, PoolNodes(), retired=tenant.spec.retired)
    if pool in tenant.scaled_pools:
        raise InputError(f"The `min` and `max` of pool {pool} are not applied yet. Run: tenantry up {name}")
    if pool in tenant.spec.pools:
        raise InputError(
            f"Pool {pool} has a fixed size. Change that in {tenant.document.file}, or give it `min` and "
            f"`max` in place of `count`. Then run: tenantry up {name}"
        )
    raise InputError(f"{name} has no worker pool {pool!r}; {suggestion(pool, tenant.spec.pools)}")
