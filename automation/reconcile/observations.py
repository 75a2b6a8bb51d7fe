"""The cheap looks at a tenant, which start no Pulumi process. Each bulk read serves every tenant."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tenantry.automation.reconcile.decision import Health, OnSite
from tenantry.automation.reconcile.record import Applied, TenantRecord
from tenantry.clients.kubernetes import health
from tenantry.clients.kubernetes.client import Kubernetes, kubeconfig_of
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health import readiness
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.loading.proposals import digest
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of
from tenantry.sites.inventory import Inventory

T = TypeVar("T")


@dataclass
class Reading(Generic[T]):
    """The last answer to a question that many threads have."""

    value: T | None = None
    error: str = ""
    begun: float = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def since(self, moment: float, read: Callable[[], T]) -> T | None:
        """None if it failed. `moment` is a time of day."""
        with self._lock:
            if self.begun <= moment:
                begun = time.time()
                try:
                    self.value, self.error = read(), ""
                except TenantryError as error:
                    self.value, self.error = None, str(error)
                self.begun = begun
            return self.value


class Observations:
    def __init__(self) -> None:
        self.inventories: dict[str, Reading[Inventory[SiteSettings]]] = defaultdict(Reading)
        self._deployments: Reading[set[tuple[str, str]]] = Reading()

    def inventory(self, fleet: Fleet, site: str, since: float) -> Inventory[SiteSettings] | None:
        if (settings := fleet.sites.get(site)) is None:
            return None
        return self.inventories[site].since(since, lambda: kind_of(settings).inventory(settings))

    def health(self, fleet: Fleet, applied: Applied, kubeconfig: str, bulk_since: float | None) -> Health:
        """With `bulk_since`, a Deployment that the bulk read shows as available is not asked about."""
        controllers, reference = applied.controllers, fleet.file.management
        try:
            management = kubeconfig_of(reference) if reference and controllers else None
            if management and bulk_since is not None:
                well = self._deployments.since(bulk_since, lambda: _available_in(management)) or set()
                controllers = [each for each in controllers if (each.namespace, each.name) not in well]
            needs_management = any(each.cluster == "management" for each in controllers)
            with health.health_checker(
                kubeconfig, management if needs_management else None
            ) as health_checker:
                faults, unready = health_checker.check(applied.nodes, controllers)
        except TenantryError as error:
            return Health([str(error)])
        except (KeyError, TypeError, ValueError, AttributeError):
            return Health([f"{applied.endpoint} does not answer as a Kubernetes API does"])
        return Health(
            faults, [each for each in map(readiness.missing, controllers) if each in faults], unready
        )


def on_site(
    record: TenantRecord, tenant: Tenant[SiteSettings] | None, inventory: Inventory[SiteSettings]
) -> OnSite:
    if not inventory.knows_its_tenants:
        return OnSite(record.applied is not None, digest(""))
    presence = inventory.tenants.get(record.tenant)
    if tenant is None:
        return OnSite(presence is not None)
    surroundings = inventory.external_inputs(tenant)
    if presence is None:
        return OnSite(False, surroundings=surroundings)
    machines = {name: each.status for name, each in presence.machines.items()}
    return OnSite(True, digest(presence.record), surroundings, inventory.drift(tenant), machines)


def _available_in(kubeconfig: str) -> set[tuple[str, str]]:
    with Kubernetes(kubeconfig) as management:
        return management.available_deployments()
