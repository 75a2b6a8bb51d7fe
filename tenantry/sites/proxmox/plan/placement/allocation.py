"""Gives each node a slot and a host. A node keeps what it was given."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.ledger import Entry, Ledger
from tenantry.sites.proxmox.plan.placement.capacity import Demand
from tenantry.sites.proxmox.plan.placement.placer import Placer
from tenantry.sites.proxmox.plan.snapshot import Snapshot
from tenantry.sites.proxmox.settings import ProxmoxSettings


def vmids_to_ask_about(tenant: Tenant[ProxmoxSettings], layout: Layout, ledger: Ledger | None) -> set[int]:
    """Returns every VMID that is recorded or that `allocate` may use.

    One snapshot can then settle which of them are free.
    """
    entries = ledger.nodes if ledger else {}
    slots = [entry.slot for entry in entries.values()]
    for node, pool in tenant.virtual_nodes.items():
        if node not in entries:
            slots += [slot for slot in _slots_of(layout, pool) if slot not in slots][:1]
    # If the ledger is started afresh, the nodes take the first slots again.
    slot_counts = Counter(_slots_of(layout, pool) for pool in tenant.virtual_nodes.values())
    slots += [slot for possible, count in slot_counts.items() for slot in possible[:count]]
    return {layout.volume_owner, *map(layout.vmid, slots), *(ledger.vmids.values() if ledger else ())}


def allocate(
    tenant: Tenant[ProxmoxSettings],
    layout: Layout,
    recorded: Mapping[str, Entry],
    snapshot: Snapshot,
    placer: Placer,
    chosen: Mapping[str, str],
    migrating: Collection[str] = (),
) -> dict[str, Entry]:
    """Returns the ledger's entries for the current files.

    `chosen` has the hosts picked earlier in this run.
    """

    def is_gone(entry: Entry) -> bool:
        return layout.vmid(entry.slot) in snapshot.free_vmids

    wanted = tenant.virtual_nodes
    sizes = {node: Demand.for_pool(tenant.pools[pool]) for node, pool in wanted.items()}
    entries = {
        node: entry.model_copy(update={"retired": node not in wanted}) for node, entry in recorded.items()
    }
    new = [node for node in wanted if node not in recorded or is_gone(recorded[node])]
    moving = [node for node in wanted if node in migrating]
    for node in sorted(wanted.keys() - {*new, *moving}):
        entries[node] = _existing_entry(node, entries[node], sizes[node], snapshot, layout, placer)
        # The ledger's host is where its image is, so that must leave a host that is being emptied too.
        guest = snapshot.guests.get(layout.vmid(entries[node].slot))
        if guest and tenant.site.is_emptying(entries[node].host):
            entries[node] = entries[node].model_copy(update={"host": guest.host})

    def placement_order(node: str) -> tuple[bool, bool, bool, int]:
        """Sorts first the nodes that have the fewest hosts to choose from."""
        is_tied = node in recorded and recorded[node].host in snapshot.hosts_with_detached_volumes
        return wanted[node] != CONTROL_PLANE, not is_tied, node not in recorded, -sizes[node].memory

    former_hosts = {node: each.host for node, each in recorded.items()} | _inherited_hosts(
        tenant, recorded, new
    )
    # A killed run may have chosen where a VM migrates to.
    chosen = {node: recorded[node].host for node in moving} | dict(chosen)
    hosts = {
        node: placer.place(node, None if node in moving else former_hosts.get(node), chosen.get(node))
        for node in sorted([*new, *moving], key=placement_order)
    }
    for node in moving:
        entries[node] = entries[node].model_copy(
            update={"host": hosts[node], "size": sizes[node].to_ledger()}
        )
    for node in new:
        if before := recorded.get(node):
            slot, generation = before.slot, before.generation + 1
        else:
            slot, generation = _take_slot(node, _slots_of(layout, wanted[node]), entries, is_gone)
        entries[node] = Entry(
            slot=slot, host=hosts[node], generation=generation, size=sizes[node].to_ledger()
        )
    return entries


def _inherited_hosts(
    tenant: Tenant[ProxmoxSettings], recorded: Mapping[str, Entry], new: list[str]
) -> dict[str, str]:
    """Maps each node that replaces a retired one to the host where that one's volumes are."""
    hosts = {}
    for node in tenant.spec.retired:
        successors = (
            each
            for each in new
            if tenant.pool_of(each) == tenant.pool_of(node) and each not in hosts and each not in recorded
        )
        if node in recorded and not recorded[node].retired and (successor := next(successors, None)):
            hosts[successor] = recorded[node].host
    return hosts


def _existing_entry(
    node: str, entry: Entry, wanted: Demand, snapshot: Snapshot, layout: Layout, placer: Placer
) -> Entry:
    """Returns the entry of a node whose VM exists, and reserves room for its growth."""
    guest, before = snapshot.guests.get(layout.vmid(entry.slot)), Demand.from_ledger(entry.size)
    cpu, memory = (max(before.cpu, guest.cpus), max(before.memory, guest.memory)) if guest else wanted[:2]
    growth = Demand(
        max(0, wanted.cpu - cpu),
        max(0, wanted.memory - memory),
        max(0, wanted.disk - (before.disk or wanted.disk)),
    )
    # An admin may have migrated it.
    placer.keep(node, guest.host if guest else entry.host, growth)
    return entry.model_copy(update={"size": wanted.to_ledger()})


def _slots_of(layout: Layout, pool: str) -> range:
    return layout.slots(control_plane=pool == CONTROL_PLANE)


def _take_slot(
    node: str, slots: range, entries: dict[str, Entry], is_gone: Callable[[Entry], bool]
) -> tuple[int, int]:
    """Returns a free slot and its generation. A retired node's slot is reused only if no other is free."""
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
