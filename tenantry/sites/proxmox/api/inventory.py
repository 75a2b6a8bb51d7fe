"""Reads all of a site's tenants for the drift check, in five requests however many there are.

A VM that the list lacks takes one more, since only Proxmox's word that its id is free proves it gone.
"""

from collections.abc import Container, Mapping
from contextlib import closing
from sys import intern

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.values import is_name
from tenantry.sites.proxmox.api.client import Proxmox, in_parallel, login_for
from tenantry.sites.proxmox.api.snapshots import is_free
from tenantry.sites.proxmox.api.survey import guests_in
from tenantry.sites.proxmox.diagnose.inventory import HostSize, ProxmoxInventory, live_tenant, unlisted_vmids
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
    # A controller would otherwise keep each sweep's connections until it collects garbage.
    with closing(Proxmox(login_for(site))) as api:
        return _read(api)


def _read(api: Proxmox) -> ProxmoxInventory:
    pools, rows, hosts, acl, storages = in_parallel(lambda path: api.get(path, **_LISTS[path]), _LISTS)
    comments = {row["poolid"]: row.get("comment", "") for row in pools}
    # Proxmox filters its lists silently, and an empty one must not pass for a site that was wiped.
    if access.PARENT_POOL not in comments or not (acl and storages):
        raise TenantryError(
            f"{api.principal} cannot see the site's pools, storage or ACLs. Run: tenantry doctor"
        )
    ledgers, guests = ledger.decode_all(comments), guests_in(rows)
    unlisted = unlisted_vmids(ledgers, guests)
    answers = in_parallel(lambda vmid: is_free(api, vmid), unlisted)
    free = frozenset(vmid for vmid, yes in zip(unlisted, answers, strict=True) if yes)
    sizes = [
        HostSize(row["node"], row.get("status") == "online", row.get("maxcpu", 0), row.get("maxmem", 0))
        for row in sorted(hosts, key=lambda row: row["node"])
    ]
    encoded = {name: ledger.as_written_today(comments[access.pool_id(name)], name) for name in ledgers}
    return ProxmoxInventory(
        tenants={
            name: live_tenant(each, guests, free, sizes, encoded[name]) for name, each in ledgers.items()
        },
        hosts=sizes,
        ledgers=ledgers,
        guests=guests,
        free_vmids=free,
        damaged=_damaged(comments, ledgers),
        storages=frozenset(row["storage"] for row in storages),
        acl=frozenset((intern(row["path"]), intern(row["roleid"]), intern(row["ugid"])) for row in acl),
    )


def _damaged(comments: Mapping[str, str], readable: Container[str]) -> dict[str, str]:
    """Says, for each tenant's pool whose comment is not a ledger, what is wrong with it."""
    reasons = {}
    for pool, comment in comments.items():
        name = pool.rpartition("/")[2]
        if is_name(name) and pool == access.pool_id(name) and name not in readable:
            try:
                ledger.decode(comment, name)
            except ledger.LedgerError as error:
                reasons[name] = str(error)
    return reasons
