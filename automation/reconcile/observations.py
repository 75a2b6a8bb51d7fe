"""Observes sites and clusters without starting Pulumi. Each bulk read serves every tenant."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.reconcile.decision import Health, SiteStatus
from tenantry.automation.reconcile.record import Applied, TenantRecord
from tenantry.clients.clock import Clock
from tenantry.clients.kubernetes import health
from tenantry.clients.kubernetes.client import Kubernetes, kubeconfig_of
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health import readiness
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.inventory import Inventory

T = TypeVar("T")


class Observer:
    """Makes the requests to the sites and the clusters."""

    def inventory(self, site: SiteSettings) -> Inventory[SiteSettings]:
        return kind_of(site).inventory(site)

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


class Observations:
    """Caches the bulk reads, and checks a tenant's health."""

    def __init__(self, observer: Observer, clock: Clock) -> None:
        self._observer = observer
        self.inventories: dict[str, CachedRead[Inventory[SiteSettings]]] = defaultdict(
            lambda: CachedRead(clock)
        )
        self._stamps: CachedRead[dict[str, str] | None] = CachedRead(clock)
        self._deployments: CachedRead[set[tuple[str, str]]] = CachedRead(clock)

    def inventory(self, fleet: Fleet, site: str, since: float) -> Inventory[SiteSettings] | None:
        if (settings := fleet.sites.get(site)) is None:
            return None
        return self.inventories[site].get(since, lambda: self._observer.inventory(settings))

    def stamp(self, backend: Backend, name: str, since: float) -> str | None:
        """Returns the stamp of the tenant's stack: "" if it has no stack, and None if that is not known."""
        if backend.folder:
            return backend.stamp_of(name)
        stamps = self._stamps.get(since, backend.remote_stamps)
        return None if stamps is None else stamps.get(name, "")

    def health(self, fleet: Fleet, applied: Applied, kubeconfig: str, bulk_since: float | None) -> Health:
        """Checks a cluster. With `bulk_since`, Deployments that the bulk read shows available are skipped."""
        controllers, reference = applied.controllers, fleet.file.management
        try:
            management = kubeconfig_of(reference) if reference and controllers else None
            if management and bulk_since is not None:
                available = (
                    self._deployments.get(
                        bulk_since, lambda: self._observer.available_deployments(management)
                    )
                    or set()
                )
                controllers = [each for each in controllers if (each.namespace, each.name) not in available]
            needs_management = any(each.cluster == "management" for each in controllers)
            with self._observer.health_checker(
                kubeconfig, management if needs_management else None
            ) as health_checker:
                problems, unready = health_checker.check(applied.nodes, controllers)
        except TenantryError as error:
            return Health([str(error)])
        except (KeyError, TypeError, ValueError, AttributeError):
            return Health([f"{applied.endpoint} does not answer as a Kubernetes API does"])
        return Health(
            problems,
            [each for each in map(readiness.missing_workload_problem, controllers) if each in problems],
            unready,
        )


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
        inventory.drift(tenant) if tenant else (),
        machines={name: each.status for name, each in live.machines.items()},
        remedies={name: each.remedy for name, each in live.machines.items() if each.remedy},
        holding_data={name for name, each in live.machines.items() if each.holds_data},
        ca=live.ca,
        serial=live.serial,
        due_work=inventory.due_work(tenant) if tenant else "",
    )
