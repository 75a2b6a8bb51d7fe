"""The bulk read that drift is found from: five requests, however many tenants there are."""

from clients.sites.proxmox.api import Proxmox, login_for, side_by_side
from clients.sites.proxmox.surveying import guests_in
from fleet.errors import TenantryError
from fleet.inventory import HostSize, Placed, Presence
from fleet.sites.proxmox import access, ledger
from fleet.sites.proxmox.capacity import Demand
from fleet.sites.proxmox.drift import ProxmoxInventory
from fleet.sites.proxmox.ledger import Entry
from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.sites.proxmox.snapshot import Guest

# All resources would include a row for each tenant's storage on each host.
_LISTS: dict[str, dict[str, str]] = {
    "/pools": {},
    "/cluster/resources": {"type": "vm"},
    "/nodes": {},
    "/access/acl": {},
    "/storage": {},
}


def inventory(site: ProxmoxSettings) -> ProxmoxInventory:
    api = Proxmox(login_for(site))
    pools, rows, hosts, acl, storages = side_by_side(lambda path: api.get(path, **_LISTS[path]), _LISTS)
    comments = {row["poolid"]: row.get("comment", "") for row in pools}
    # Proxmox filters its lists silently, and an empty one must not pass for a site that was wiped.
    if access.PARENT_POOL not in comments or not (acl and storages):
        raise TenantryError(
            f"{api.principal} cannot see the site's pools, storage or ACLs. Run: tenantry doctor"
        )
    ledgers, guests = ledger.decode_all(comments), guests_in(rows)
    return ProxmoxInventory(
        hosts=[
            HostSize(row["node"], row.get("status") == "online", row.get("maxcpu", 0), row.get("maxmem", 0))
            for row in sorted(hosts, key=lambda row: row["node"])
        ],
        tenants={
            name: Presence(
                int(each.fixed.get("id", 0)),
                each.encode(),
                {
                    node: _placed(each.nodes[node], guests.get(vmid))
                    for node, vmid in each.vmids.items()
                    if not each.nodes[node].retired
                },
            )
            for name, each in ledgers.items()
        },
        ledgers=ledgers,
        guests=guests,
        storages=frozenset(row["storage"] for row in storages),
        acl=frozenset((row["path"], row["roleid"], row["ugid"]) for row in acl),
    )


def _placed(entry: Entry, guest: Guest | None) -> Placed:
    size = Demand.recorded(entry.size)
    if guest is None:
        return Placed(entry.host, size.cpu, size.memory, "gone")
    return Placed(guest.host, guest.cpus or size.cpu, guest.memory or size.memory, guest.status)
