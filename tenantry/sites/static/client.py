"""A static site has no API, so there is nothing on it to read, wait for or sweep up."""

from collections.abc import Callable, Sequence
from typing import Any

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import warning
from tenantry.fleet.tenant import Tenant
from tenantry.sites.client import Audit, SiteRecord, SiteReport, TenantFindings
from tenantry.sites.interface import Site
from tenantry.sites.inventory import Inventory


def observe(tenant: Tenant[Any], *, to_write: bool) -> None:
    return None


def inventory(site: Site) -> Inventory:
    return Inventory((), {}, knows_its_tenants=False)


def record(tenant: Tenant[Any], *, to_write: bool) -> SiteRecord | None:
    return None


def kept_volumes(tenant: Tenant[Any], last: SiteRecord | None, *, delete: bool) -> list[str]:
    return []


def settle(tenant: Tenant[Any], progress: Progress) -> None:
    pass


def sweep(tenant: Tenant[Any], plan: Any, is_stored: Callable[[str], bool], progress: Progress) -> None:
    pass


def forget(tenant: Tenant[Any]) -> None:
    pass


def start(tenant: Tenant[Any], node: str) -> None:
    raise TenantryError(f"{node} is a static machine, which Tenantry cannot switch on.")


def discard(tenant: Tenant[Any], node: str, progress: Progress) -> None:
    raise TenantryError(f"{node} is a static machine, which Tenantry cannot replace.")


def explain(tenant: Tenant[Any], failure: str) -> list[str]:
    return []


def examine(site: Site, tenants: Sequence[Tenant[Any]]) -> SiteReport[TenantFindings]:
    return SiteReport([], {each.name: TenantFindings([]) for each in tenants})


def audit(site: Site, tenants: Sequence[Tenant[Any]]) -> SiteReport[Audit]:
    caution = warning(
        "not-isolated", "a static site has no firewall of Tenantry's; its network must keep tenants apart"
    )
    return SiteReport([], {each.name: Audit([caution], is_live=True) for each in tenants})
