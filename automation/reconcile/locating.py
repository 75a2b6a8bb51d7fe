"""Finds a tenant whose file is gone or broken, so that it can be destroyed."""

from tenantry.automation.engine.runner import Runner
from tenantry.automation.reconcile.observations import ANY_ID, Observer, inventory_showing
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.fleet.errors import InputError, TenantryError, bullet_list
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import is_name
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant
from tenantry.sites import credentials


def locate(
    runner: Runner,
    name: str,
    record: TenantRecord | None,
    observer: Observer,
) -> Tenant[SiteSettings]:
    """Returns a stand-in for the tenant. The state says best where it is, then the sites, then its record."""
    fleet = runner.fleet
    if not (is_name(name) and fleet.sites):
        return fleet.tenant(name)
    stored = runner.stored(fleet.stand_in(name, min(fleet.sites), ANY_ID))
    number = record.id if record else 0
    ids, unread = _search_sites(fleet, name, number, stored.site, observer)
    if record and record.attempt and record.site:
        ids.setdefault(record.site, record.id or ANY_ID)
    if found := stored.site or next(iter(ids), None):
        return fleet.stand_in(name, found, ids.get(found, number or ANY_ID))
    if unread:
        raise TenantryError(bullet_list(f"{name} may be on a site that cannot be read.", unread))
    if stored.exists or record:
        # Nothing of it is on any site, so any will do to remove the empty stack or the record.
        return fleet.stand_in(name, min(fleet.sites), number or ANY_ID)
    if name in fleet.findings:
        return fleet.tenant(name)
    raise InputError(
        f"{fleet.folder / 'tenants'} has no tenant {name!r}, and neither has any site, record or state; "
        f"{suggestion(name, fleet.names())}"
    )


def _search_sites(
    fleet: Fleet, name: str, number: int, known_site: str | None, observer: Observer
) -> tuple[dict[str, int], list[str]]:
    """Returns the tenant's id on each site that has it, and why the others could not be read."""
    ids, unread = {}, []
    for site in (each for each in fleet.sites if known_site in (None, each)):
        try:
            inventory = inventory_showing(observer, fleet, site, name, number)
        except TenantryError as error:
            # A stand-in with just any id would be given another tenant's credential.
            if known_site and not number and credentials.depend_on_id(fleet.sites[site]):
                raise
            unread.append(f"site {site}: {error}")
            continue
        if name in inventory.tenants or name in inventory.damaged:
            ids[site] = inventory.tenants[name].id if name in inventory.tenants else number or ANY_ID
    return ids, unread
