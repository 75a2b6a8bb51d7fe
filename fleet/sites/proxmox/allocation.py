"""Gives each node a slot and a host. What a node was given, it keeps."""

from collections import Counter
from collections.abc import Callable, Mapping

from fleet.errors import TenantryError
from fleet.sites.proxmox.layout import Layout
from fleet.sites.proxmox.ledger import Entry, Ledger
from fleet.sites.proxmox.placement import Placer
from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.sites.proxmox.snapshot import Snapshot
from fleet.tenant import Tenant
from fleet.tenant_file import CONTROL_PLANE


def vmids_to_ask_about(tenant: Tenant[ProxmoxSettings], layout: Layout, ledger: Ledger | None) -> set[int]:
    """Every VMID that is recorded or that `allocate` may use, so that one snapshot settles which are free."""
    entries = ledger.nodes if ledger else {}
    slots = [entry.slot for entry in entries.values()]
    for node, pool in tenant.virtual_nodes.items():
        if node not in entries:
            slots += [slot for slot in _slots_of(layout, pool) if slot not in slots][:1]
    # If the ledger is started afresh, the nodes take the first slots again.
    afresh = Counter(_slots_of(layout, pool) for pool in tenant.virtual_nodes.values())
    slots += [slot for possible, count in afresh.items() for slot in possible[:count]]
    return {layout.volume_owner, *map(layout.vmid, slots), *(ledger.vmids.values() if ledger else ())}


def allocate(
    tenant: Tenant[ProxmoxSettings], layout: Layout, recorded: Mapping[str, Entry], snapshot: Snapshot
) -> dict[str, Entry]:
    def is_gone(entry: Entry) -> bool:
        return layout.vmid(entry.slot) in snapshot.free_vmids

    wanted = tenant.virtual_nodes
    placer = Placer(tenant.site, snapshot.hosts)
    entries = {
        node: entry.model_copy(update={"retired": node not in wanted}) for node, entry in recorded.items()
    }
    for node, entry in recorded.items():
        if node in wanted and not is_gone(entry):
            vm = snapshot.vms.get(layout.vmid(entry.slot))
            placer.note(vm.host if vm else entry.host, wanted[node], 0)

    for node, pool in wanted.items():
        before = recorded.get(node)
        if before and not is_gone(before):
            continue
        # Its former host holds any local volumes that the node had.
        host = before.host if before and placer.can_use(before.host) else placer.choose(node, pool)
        placer.note(host, pool, tenant.pools[pool].memory)
        if before is None:
            slot, generation = _take_slot(node, _slots_of(layout, pool), entries, is_gone)
        else:
            slot, generation = before.slot, before.generation + 1
        entries[node] = Entry(slot=slot, host=host, generation=generation)
    return entries


def _slots_of(layout: Layout, pool: str) -> range:
    return layout.slots(control_plane=pool == CONTROL_PLANE)


def _take_slot(
    node: str, slots: range, entries: dict[str, Entry], is_gone: Callable[[Entry], bool]
) -> tuple[int, int]:
    holders = {entry.slot: name for name, entry in entries.items()}
    for slot in slots:
        if slot not in holders:
            return slot, 0
    for slot in slots:
        if entries[holders[slot]].retired and is_gone(entries[holders[slot]]):
            return slot, entries.pop(holders[slot]).generation + 1
    raise TenantryError(
        f"No address is free for {node} while the nodes that are leaving still hold theirs. "
        "Remove those in one run, and add the new ones in the next."
    )
