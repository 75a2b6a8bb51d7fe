"""What was changed by hand, as far as the cluster-wide lists show it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites.inventory import Inventory
from tenantry.sites.proxmox.plan import access, workloads
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.placement.capacity import Demand
from tenantry.sites.proxmox.plan.snapshot import Guest
from tenantry.sites.proxmox.settings import ProxmoxSettings


@dataclass(frozen=True)
class ProxmoxInventory(Inventory):
    ledgers: Mapping[str, Ledger]
    guests: Mapping[int, Guest]
    storages: frozenset[str]
    # Each is a path, a role and its holder. Deleting a user or a token deletes its entries.
    acl: frozenset[tuple[str, str, str]]


def of(tenant: Tenant[ProxmoxSettings], inventory: ProxmoxInventory) -> Iterator[str]:
    """Measured against the ledger, so that a change which is yet to be applied is no drift."""
    ledger = inventory.ledgers[tenant.name]
    for node, vmid in ledger.vmids.items():
        if not ledger.nodes[node].retired and (fault := _of_a_vm(ledger, node, inventory.guests.get(vmid))):
            yield f"VM {vmid} ({node}) {fault}"
    if ledger.volumes and access.storage_id(tenant.name) not in inventory.storages:
        yield f"storage {access.storage_id(tenant.name)} is gone"
    for identity in workloads.identities(tenant):
        for holder in (identity.user, identity.token(ledger.token_generation)):
            for right in identity.rights:
                if (right.path, right.role, holder) not in inventory.acl:
                    yield f"{holder} lacks role {right.role} on {right.path}"


def surroundings(tenant: Tenant[ProxmoxSettings], inventory: ProxmoxInventory) -> str:
    """The rules let in the management cluster, at the addresses in its ledger."""
    hub = tenant.site.firewall.management_tenant or tenant.name
    return (
        inventory.ledgers[hub].fixed["addresses"] if hub != tenant.name and hub in inventory.ledgers else ""
    )


def _of_a_vm(ledger: Ledger, node: str, guest: Guest | None) -> str | None:
    wanted = Demand.recorded(ledger.nodes[node].size)
    if guest is None or guest.pool != access.pool_id(ledger.tenant):
        return "is not in the tenant's pool: it was deleted, or taken out"
    if guest.status == "stopped":
        return "is stopped"
    if guest.cpus and wanted.cpu and (guest.cpus, guest.memory) != wanted[:2]:
        size = f"{guest.cpus} vCPUs and {format_size(guest.memory)}"
        return f"has {size}, not {wanted.cpu} and {format_size(wanted.memory)}"
    return None
