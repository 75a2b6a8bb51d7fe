"""What each kind of site offers as the module clients.sites.KIND."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar, cast

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Access, Finding
from tenantry.fleet.tenant import Tenant
from tenantry.sites.interface import Site, module_for
from tenantry.sites.inventory import Inventory

T = TypeVar("T")


@dataclass(frozen=True)
class SiteRecord:
    """What a site knows of a tenant that is live on it."""

    ca: str
    volumes: Mapping[str, str] | None
    # Why a refresh or a destroy would forget a machine, or harm another's.
    doubts: Sequence[Finding]
    # The nodes whose machine is proven gone.
    lost: Sequence[str] = ()


@dataclass(frozen=True)
class TenantFindings:
    findings: Sequence[Finding]
    is_live: bool = False
    # By node: why its machine is not running, and why its cloud controller cannot find it.
    machine_faults: Mapping[str, Finding] = field(default_factory=dict)
    cloud_faults: Mapping[str, Finding] = field(default_factory=dict)


@dataclass(frozen=True)
class Audit:
    findings: Sequence[Finding]
    reach: Sequence[Access] = ()
    is_live: bool = False


@dataclass(frozen=True)
class SiteReport(Generic[T]):
    findings: Sequence[Finding]
    tenants: Mapping[str, T]
    # Every tenant that is on the site, asked about or not.
    live: Collection[str] = ()


class SiteClient(Protocol):
    def observe(self, tenant: Tenant[Any], *, to_write: bool) -> Any:
        """One snapshot, for the site's `plan`. This only reads, and refuses a site that cannot be used."""

    def inventory(self, site: Site) -> Inventory:
        """One bulk read, whose requests do not grow with the tenants."""

    def record(self, tenant: Tenant[Any], *, to_write: bool) -> SiteRecord | None:
        """None if the tenant is not on the site."""

    def kept_volumes(self, tenant: Tenant[Any], last: SiteRecord | None, *, delete: bool) -> list[str]:
        """The volumes that a destroyed tenant left behind."""

    def settle(self, tenant: Tenant[Any], progress: Progress) -> None:
        """Wait for what the site is still doing for an earlier run."""

    def sweep(
        self, tenant: Tenant[Any], plan: Any, is_stored: Callable[[str], bool], progress: Progress
    ) -> None:
        """After a run: delete what bears its mark, but is in neither the plan nor, by its id, the state."""

    def forget(self, tenant: Tenant[Any]) -> None:
        """Delete the site's record of a tenant that never got a machine."""

    def start(self, tenant: Tenant[Any], node: str) -> None:
        """Switch a node's machine on."""

    def discard(self, tenant: Tenant[Any], node: str, progress: Progress) -> None:
        """Delete a node's machine, so that the next run makes another. Its volumes are kept."""

    def explain(self, tenant: Tenant[Any], failure: str) -> list[str]:
        """Remedies for a run that failed with this text."""

    def examine(self, site: Site, tenants: Sequence[Tenant[Any]]) -> SiteReport[TenantFindings]:
        """For `doctor`. What goes wrong is a finding, and nothing is written."""

    def audit(self, site: Site, tenants: Sequence[Tenant[Any]]) -> SiteReport[Audit]:
        """For `audit`, likewise."""


def client_for(site: Site) -> SiteClient:
    return cast(SiteClient, module_for("clients", site.kind))


def refuse_new_tenant_with_clashes(tenant: Tenant[Any]) -> None:
    """A live tenant goes on, or anyone could stop it by copying its id."""
    if tenant.clashes and client_for(tenant.site).record(tenant, to_write=False) is None:
        raise FileError(tenant.clashes)
