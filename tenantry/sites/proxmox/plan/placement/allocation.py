"""Gives each node a slot and a host. A node keeps what it was given."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.hardware import as_found, has_nic, mtu_of, wanted_hardware
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.ledger import Entry, Ledger, NodeHardware
from tenantry.sites.proxmox.plan.placement.capacity import Demand
from tenantry.sites.proxmox.plan.placement.placer import Placer, Request
from tenantry.sites.proxmox.plan.snapshot import Snapshot
from tenantry.sites.proxmox.plan.vms import uuid_of
from tenantry.sites.proxmox.settings import ProxmoxSettings


def vmids_to_ask_about(tenant: Tenant[ProxmoxSettings], layout: Layout, ledger: Ledger | None) -> set[int]:
    """Returns every VMID that is recorded or that `allocate` may use.

    One snapshot can then settle which of them are free.
    """
    entries = ledger.nodes if ledger else {}
    new = (pool for node, pool in tenant.virtual_nodes.items() if node not in entries)
    slots = _with_first_free(tenant, layout, new, {entry.slot for entry in entries.values()})
    # If the ledger is started afresh, the nodes take the first slots again.
    slots |= _with_first_free(tenant, layout, tenant.virtual_nodes.values(), set())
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
    requests = {
        node: _request(tenant, layout, pool, None if node in new else recorded[node], snapshot)
        for node, pool in wanted.items()
    }

    def updated(node: str) -> Entry:
        fields = {"size": sizes[node].to_ledger(), "hardware": requests[node].hardware}
        return entries[node].model_copy(update=fields)

    for node in sorted(wanted.keys() - {*new, *moving}):
        _keep(tenant, layout, node, entries[node], requests[node], snapshot, placer)
        entries[node] = updated(node)
        # The ledger's host is where its image is, so that must leave a host that is being emptied too.
        guest = snapshot.guests.get(layout.vmid(entries[node].slot))
        if guest and tenant.site.is_emptying(entries[node].host):
            entries[node] = entries[node].model_copy(update={"host": guest.host})

    def placement_order(node: str) -> tuple[bool, bool, bool, bool, int]:
        """Sorts first the nodes that have the fewest hosts to choose from."""
        is_tied = node in recorded and recorded[node].host in snapshot.hosts_with_detached_volumes
        pool = tenant.pools[wanted[node]]
        is_free = not (pool.pci or pool.hosts)
        return wanted[node] != CONTROL_PLANE, not is_tied, is_free, node not in recorded, -sizes[node].memory

    former_hosts = {node: each.host for node, each in recorded.items()} | _inherited_hosts(
        tenant, recorded, new
    )
    # A killed run may have chosen where a VM migrates to.
    chosen = {node: recorded[node].host for node in moving} | dict(chosen)
    hosts = {
        node: placer.place(
            node, requests[node], None if node in moving else former_hosts.get(node), chosen.get(node)
        )
        for node in sorted([*new, *moving], key=placement_order)
    }
    for node in moving:
        entries[node] = updated(node).model_copy(update={"host": hosts[node]})
    for node in new:
        if before := recorded.get(node):
            slot, generation = before.slot, before.generation + 1
        else:
            slot, generation = _take_slot(node, _slots_of(tenant, layout, wanted[node]), entries, is_gone)
        entries[node] = Entry(slot=slot, host=hosts[node], generation=generation)
        entries[node] = updated(node)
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


def _request(
    tenant: Tenant[ProxmoxSettings], layout: Layout, pool: str, existing: Entry | None, snapshot: Snapshot
) -> Request:
    before = existing.hardware if existing else NodeHardware()
    config = snapshot.configs.get(layout.vmid(existing.slot)) if existing else None
    if config:
        before = as_found(before, tenant.pools[pool], config)
    hardware = wanted_hardware(tenant.site, tenant.pools[pool], before)
    return Request(pool, hardware, config.boot_storage if config else None)


def _keep(
    tenant: Tenant[ProxmoxSettings],
    layout: Layout,
    node: str,
    entry: Entry,
    request: Request,
    snapshot: Snapshot,
    placer: Placer,
) -> None:
    """Reserves room for the growth of a node whose VM exists."""
    vmid, wanted = layout.vmid(entry.slot), Demand.for_pool(tenant.pools[request.pool])
    guest, config, before = (
        snapshot.guests.get(vmid),
        snapshot.configs.get(vmid),
        Demand.from_ledger(entry.size),
    )
    cpu, memory = (max(before.cpu, guest.cpus), max(before.memory, guest.memory)) if guest else wanted[:2]
    had, rewired = entry.hardware, []
    if config:
        had = as_found(had, tenant.pools[request.pool], config)
        identity = uuid_of(tenant.spec.site, node, vmid, entry.generation)
        nics = layout.nics(entry.slot, request.hardware.networks)
        rewired = [nic.segment for nic in nics if not has_nic(config, identity, nic)]
        if layout.segment.mtu and layout.segment.mtu != mtu_of(config, 0):
            rewired.append(layout.segment)
    # An admin may have migrated it.
    host = guest.host if guest else entry.host
    placer.keep(node, request, host, Demand(cpu, memory, before.disk or wanted.disk), had, rewired)


def _slots_of(tenant: Tenant[ProxmoxSettings], layout: Layout, pool: str) -> Sequence[int]:
    return layout.slots(control_plane=pool == CONTROL_PLANE, networks=tenant.pools[pool].networks)


def _with_first_free(
    tenant: Tenant[ProxmoxSettings], layout: Layout, pools: Iterable[str], taken: set[int]
) -> set[int]:
    """Returns the slots that are taken once each of these pools has had one more node."""
    for pool in pools:
        taken = taken.union([slot for slot in _slots_of(tenant, layout, pool) if slot not in taken][:1])
    return taken


def _take_slot(
    node: str, slots: Sequence[int], entries: dict[str, Entry], is_gone: Callable[[Entry], bool]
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
