"""Reads all of a site's tenants for the drift check, in five requests however many there are."""

from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.api.client import Proxmox, in_parallel, login_for
from tenantry.sites.proxmox.api.survey import guests_in
from tenantry.sites.proxmox.diagnose.inventory import HostSize, ProxmoxInventory, live_tenant
from tenantry.sites.proxmox.plan import access, ledger
from tenantry.sites.proxmox.settings import ProxmoxSettings

# All resources would include a row for each tenant's storage on each host.
_LISTS: dict[str, dict[str, str]] = {
    "/pools": {},
    "/cluster/resources": {"type": "vm"},
    "/nodes": {},
    "/access/acl": {},
    "/storage": {},
}


def read(site: ProxmoxSettings) -> ProxmoxInventory:
    api = Proxmox(login_for(site))
    pools, rows, hosts, acl, storages = in_parallel(lambda path: api.get(path, **_LISTS[path]), _LISTS)
    comments = {row["poolid"]: row.get("comment", "") for row in pools}
    # Proxmox filters its lists silently, and an empty one must not pass for a site that was wiped.
    if access.PARENT_POOL not in comments or not (acl and storages):
        raise TenantryError(
            f"{api.principal} cannot see the site's pools, storage or ACLs. Run: tenantry doctor"
        )
    ledgers, guests = ledger.decode_all(comments), guests_in(rows)
    sizes = [
        HostSize(row["node"], row.get("status") == "online", row.get("maxcpu", 0), row.get("maxmem", 0))
        for row in sorted(hosts, key=lambda row: row["node"])
    ]
    return ProxmoxInventory(
        tenants={name: live_tenant(each, guests, sizes) for name, each in ledgers.items()},
        hosts=sizes,
        ledgers=ledgers,
        guests=guests,
        storages=frozenset(row["storage"] for row in storages),
        acl=frozenset((row["path"], row["roleid"], row["ugid"]) for row in acl),
    )
