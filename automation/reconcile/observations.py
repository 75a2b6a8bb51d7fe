"""Observes sites and clusters without starting Pulumi. Each bulk read serves every tenant."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.reconcile.observed import Health, SiteStatus
from tenantry.automation.reconcile.record import Applied, TenantRecord
from tenantry.clients.clock import Clock
from tenantry.clients.kubernetes import health
from tenantry.clients.kubernetes.client import Kubernetes, kubeconfig_of
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health import readiness
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import credentials, kind_of
from tenantry.sites.inventory import Inventory

T = TypeVar("T")
InventoryRead: TypeAlias = "CachedRead[Inventory[SiteSettings]]"
# For a tenant that neither its site nor a record numbers. It has no machines that an id would find.
ANY_ID = 1


class Observer:
    """Makes the requests to the sites and the clusters."""

    def inventory(self, site: SiteSettings) -> Inventory[SiteSettings]:
        return kind_of(site).inventory(site)

    def tenant_inventory(self, tenant: Tenant[SiteSettings]) -> Inventory[SiteSettings]:
        return kind_of(tenant.site).tenant_inventory(tenant)

    def available_deployments(self, kubeconfig: str) -> set[tuple[str, str]]:
        """Returns the namespace and name of each Deployment that is available."""
        with Kubernetes(kubeconfig) as management:
            return management.available_deployments()

    def health_checker(
        self, kubeconfig: str, management_kubeconfig: str | None
    ) -> AbstractContextManager[health.HealthChecker]:
        return health.health_checker(kubeconfig, management_kubeconfig)


@dataclass
class CachedRead(Generic[T]):
    """Keeps the last result of a read that many threads need."""

    clock: Clock
    value: T | None = None
    error: str = ""
    started: float = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def get(self, moment: float, read: Callable[[], T]) -> T | None:
        """Reads again unless the last read started after `moment`, a time of day. None means it failed."""
        with self._lock:
            if self.started <= moment:
                started = self.clock.time()
                try:
                    self.value, self.error = read(), ""
                except TenantryError as error:
                    self.value, self.error = None, str(error)
                self.started = started
            return self.value


def inventory_showing(
    observer: Observer, fleet: Fleet, site: str, name: str, number: int
) -> Inventory[SiteSettings]:
    """Reads enough of a site to show one tenant, or to prove it absent. An unknown id is 0."""
    settings = fleet.sites[site]
    if not credentials.are_per_tenant(settings):
        return observer.inventory(settings)
    if not number and credentials.depend_on_id(settings):
        raise TenantryError(
            f"Site {site} finds a tenant's credential by its id, and no file or record has that of {name}. "
            "Put its file back: `id` and `site` are enough."
        )
    return observer.tenant_inventory(fleet.stand_in(name, site, number or ANY_ID))


class Observations:
    """Caches the bulk reads, and checks a tenant's health."""

    def __init__(self, observer: Observer, clock: Clock) -> None:
        self._observer, self._clock = observer, clock
        self.inventories: dict[str, InventoryRead] = defaultdict(lambda: CachedRead(clock))
        # By site and tenant, where each has its own credential. So none waits for another, or fails with it.
        self._of_tenants: dict[tuple[str, str], InventoryRead] = {}
        self._stamps: CachedRead[dict[str, str] | None] = CachedRead(clock)
        self._deployments: CachedRead[set[tuple[str, str]]] = CachedRead(clock)
        # The controller sets this to what its watch shows of a workload of the management cluster, if any.
        self.watched_problems: Callable[[readiness.Workload], Sequence[str] | None] = lambda _: None

    def inventory(self, fleet: Fleet, site: str, since: float) -> Inventory[SiteSettings] | None:
        if (settings := fleet.sites.get(site)) is None:
            return None
        return self.inventories[site].get(since, lambda: self._observer.inventory(settings))

    def inventory_of(
        self, fleet: Fleet, site: str, record: TenantRecord, since: float
    ) -> Inventory[SiteSettings] | None:
        """Returns a read of the site that shows this tenant, or proves it absent."""
        if site not in fleet.sites:
            return None
        return self.read_of(fleet, site, record.tenant).get(
            since, lambda: inventory_showing(self._observer, fleet, site, record.tenant, record.id)
        )

    def read_of(self, fleet: Fleet, site: str, name: str) -> InventoryRead:
        """Returns the last read of a site that bears on this tenant."""
        if site in fleet.sites and credentials.are_per_tenant(fleet.sites[site]):
            return self._of_tenants.setdefault((site, name), CachedRead(self._clock))
        return self.inventories[site]

    def tenants_reads(self, site: str) -> dict[str, InventoryRead]:
        return {
            name: read for (where, name), read in sorted(self._of_tenants.copy().items()) if where == site
        }

    def found(self) -> list[tuple[str, Inventory[SiteSettings]]]:
        """Returns what each last read showed, with its site."""
        of_tenants = ((site, read) for (site, _), read in sorted(self._of_tenants.copy().items()))
        reads = (*self.inventories.copy().items(), *of_tenants)
        return [(site, value) for site, read in reads if (value := read.value)]

    def forget_all_but(self, site: str, names: Collection[str]) -> None:
        for name in self.tenants_reads(site).keys() - {*names}:
            self._of_tenants.pop((site, name), None)

    def stamp(self, backend: Backend, name: str, since: float) -> str | None:
        """Returns the stamp of the tenant's stack: "" if it has no stack, and None if that is not known."""
        if backend.folder:
            return backend.stamp_of(name)
        stamps = self._stamps.get(since, backend.remote_stamps)
        return None if stamps is None else stamps.get(name, "")

    def health(self, fleet: Fleet, applied: Applied, kubeconfig: str, bulk_since: float | None) -> Health:
        """Checks a cluster. With `bulk_since`, workloads that are known to be available are skipped."""
        controllers, reference = applied.controllers, fleet.file.management
        try:
            management = kubeconfig_of(reference) if reference and controllers else None
            if management and bulk_since is not None:
                controllers = [
                    each for each in controllers if not self._is_available(each, management, bulk_since)
                ]
            needs_management = any(each.cluster == "management" for each in controllers)
            with self._observer.health_checker(
                kubeconfig, management if needs_management else None
            ) as health_checker:
                problems, unready = health_checker.check(applied.nodes, controllers)
                # Only healing needs to know.
                is_host_failing = bool(
                    unready and applied.is_hosted and health_checker.hosted_problems(controllers)
                )
        except TenantryError as error:
            return Health([str(error)])
        except (KeyError, TypeError, ValueError, AttributeError):
            return Health([f"{applied.endpoint} does not answer as a Kubernetes API does"])
        return Health(
            problems,
            [each for each in map(readiness.missing_workload_problem, controllers) if each in problems],
            unready,
            is_host_failing,
        )

    def _is_available(self, workload: readiness.Workload, management: str, since: float) -> bool:
        """Says whether the management cluster's watch, or else a bulk read, shows the workload available."""
        if workload.cluster != "management":
            return False
        if (problems := self.watched_problems(workload)) is not None:
            return not problems
        available = self._deployments.get(since, lambda: self._observer.available_deployments(management))
        return (workload.namespace, workload.name) in (available or ())


def site_status(
    record: TenantRecord, tenant: Tenant[SiteSettings] | None, inventory: Inventory[SiteSettings]
) -> SiteStatus:
    """Returns what the inventory shows of one tenant. `tenant` is None if no file puts it on this site."""
    if not inventory.knows_its_tenants:
        return SiteStatus(record.applied is not None, digest(""), knows_its_tenants=False)
    live = inventory.tenants.get(record.tenant)
    surroundings = inventory.external_inputs(tenant) if tenant else ""
    if live is None:
        return SiteStatus(False, surroundings=surroundings, damage=inventory.damaged.get(record.tenant, ""))
    return SiteStatus(
        True,
        digest(live.record),
        surroundings,
        inventory.drift(_as_scaled(tenant, record, live.machines)) if tenant else (),
        machines={name: each.status for name, each in live.machines.items()},
        remedies={name: each.remedy for name, each in live.machines.items() if each.remedy},
        holding_data={name for name, each in live.machines.items() if each.holds_data},
        ca=live.ca,
        serial=live.serial,
        due_work=inventory.due_work(tenant) if tenant else "",
    )


def _as_scaled(
    tenant: Tenant[SiteSettings], record: TenantRecord, machines: Collection[str]
) -> Tenant[SiteSettings]:
    """Gives the tenant the nodes that were last applied. One that is only asked for is no drift."""
    if not tenant.scaled_pools:
        return tenant
    pools = record.applied.pools if record.applied else {}
    entries = {name: pool.entry for name, pool in pools.items()}
    return tenant.with_nodes(NodeRecord(pools=entries), machines)
