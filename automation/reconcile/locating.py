"""Finds a tenant whose file is gone or broken, so that it can be destroyed."""

from collections.abc import Callable

from tenantry.automation.engine.runner import Runner
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.fleet.errors import InputError, TenantryError, bullet_list
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import is_name
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant
from tenantry.sites.inventory import Inventory

# For a tenant that neither its site nor a record numbers. It has no machines that an id would find.
_ANY_ID = 1


def locate(
    runner: Runner,
    name: str,
    record: TenantRecord | None,
    read_inventory: Callable[[SiteSettings], Inventory[SiteSettings]],
) -> Tenant[SiteSettings]:
    """Returns a stand-in for the tenant. The state says best where it is, then the sites, then its record."""
    fleet = runner.fleet
    if not (is_name(name) and fleet.sites):
        return fleet.tenant(name)
    stored = runner.stored(fleet.stand_in(name, min(fleet.sites), _ANY_ID))
    ids, unread = {}, []
    for site, settings in fleet.sites.items():
        try:
            inventory = read_inventory(settings) if stored.site in (None, site) else Inventory({})
        except TenantryError as error:
            unread.append(f"site {site}: {error}")
            continue
        if name in inventory.tenants or name in inventory.damaged:
            ids[site] = inventory.tenants[name].id if name in inventory.tenants else _ANY_ID
    if record and record.attempt and record.site:
        ids.setdefault(record.site, record.id or _ANY_ID)
    if found := stored.site or next(iter(ids), None):
        return fleet.stand_in(name, found, ids.get(found, _ANY_ID))
    if unread:
        raise TenantryError(bullet_list(f"{name} may be on a site that cannot be read.", unread))
    if stored.exists or record:
        # Nothing of it is on any site, so any will do to remove the empty stack or the record.
        return fleet.stand_in(name, min(fleet.sites), _ANY_ID)
    if name in fleet.findings:
        return fleet.tenant(name)
    raise InputError(
        f"{fleet.folder / 'tenants'} has no tenant {name!r}, and neither has any site, record or state; "
        f"{suggestion(name, fleet.names())}"
    )
