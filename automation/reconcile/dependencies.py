"""Everything besides the runner through which reconciling reaches the outside world."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tenantry.automation.engine import backups, destruction, removal
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.reconcile.observations import Observer
from tenantry.automation.reconcile.record_store import RecordStore, record_store_of
from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.clients.scaling.store import NodeRecordStore
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def _start_machine(tenant: Tenant[SiteSettings], node: str) -> None:
    machines = kind_of(tenant.site).machines(tenant)
    machines.start(machines.handle_of(node))


@dataclass(frozen=True)
class Dependencies:
    """The defaults are the machine's clock, and the sites and clusters that the fleet names."""

    clock: Clock = SYSTEM_CLOCK
    observer: Observer = field(default_factory=Observer)
    open_records: Callable[[Fleet, Backend], RecordStore] = record_store_of
    open_node_records: Callable[[str], NodeRecordStore] = NodeRecordStore
    start_machine: Callable[[Tenant[SiteSettings], str], None] = _start_machine
    take_backup: Callable[[Runner, Tenant[SiteSettings], str], str] = backups.take
    remove_machine: Callable[[Runner, Tenant[SiteSettings], Recorder, removal.Order], None] = (
        removal.remove_machine
    )
    destroy: Callable[..., list[str]] = destruction.destroy
