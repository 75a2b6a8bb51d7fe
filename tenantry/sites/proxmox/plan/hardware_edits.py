"""Which edits of a pool's hardware a VM that exists can take, and what the preview says of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tenantry.fleet.findings import Finding, failed, warning
from tenantry.fleet.plan.cluster import LeavingMachine
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.schema.tenant_file import Nodes
from tenantry.fleet.schema.values import GIB, format_size
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.hardware import (
    attached_disk,
    devices_in,
    free_drives,
    mtu_of,
    numbered,
    serial_of,
)
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.ledger import Entry, Ledger, NodeHardware, RecordedDisk
from tenantry.sites.proxmox.plan.snapshot import Snapshot, VmConfig
from tenantry.sites.proxmox.plan.vms import VmPlan
from tenantry.sites.proxmox.settings import ProxmoxSettings

_OR_REPLACE = "or replace the node by naming it in `retired`"


def check_edits(tenant: Tenant[ProxmoxSettings], ledger: Ledger, snapshot: Snapshot) -> Iterator[Finding]:
    """Refuses each edit that would cost a node its data, its boot or its network."""
    is_empty = snapshot.ledger and snapshot.ledger.never_bootstrapped
    afresh = ". The cluster has no data yet, so you can also destroy the tenant first" if is_empty else ""
    for node, vmid in ledger.vmids.items():
        if node not in tenant.virtual_nodes or vmid in snapshot.free_vmids:
            continue
        entry, pool = ledger.nodes[node], tenant.pools[tenant.virtual_nodes[node]]
        host = snapshot.guests[vmid].host if vmid in snapshot.guests else entry.host
        for problem in (
            *_disk_problems(node, vmid, entry.hardware, pool, snapshot.configs.get(vmid), tenant.site),
            *(each + afresh for each in _other_problems(node, entry, pool, host)),
        ):
            yield failed("cannot-change", problem)
        if entry.host in pool.hosts and host not in pool.hosts:
            problem = f"VM {vmid} ({node}) was migrated to {host}, which is not among its pool's `hosts`"
            yield warning("host-not-allowed", f"{problem}; migrate it back, or add that host")
    yield from _unknown_hosts(tenant, snapshot)


def _unknown_hosts(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> Iterator[Finding]:
    known = [host.name for host in snapshot.hosts]
    for name, pool in tenant.virtual_pools.items():
        for host in (each for each in pool.hosts if each not in known):
            problem = f"the `hosts` of pool {name} name {host}, which is no host of the cluster"
            yield warning(
                "host-unknown", f"{problem}; {suggestion(host, filter(tenant.site.allows_host, known))}"
            )


def _disk_problems(
    node: str, vmid: int, before: NodeHardware, pool: Nodes, config: VmConfig | None, site: ProxmoxSettings
) -> Iterator[str]:
    """Judges by the VM's config, or by the ledger while its host is down."""
    wanted = {disk.name: disk for disk in pool.disks}
    for recorded in before.disks:
        subject, disk = f"the data disk {recorded.name} of {node}", wanted.get(recorded.name)
        live = attached_disk(config, recorded.name) if config else None
        if config and live is None:
            if disk and (unused := numbered(config, "unused")):
                key, drive = next(iter(unused.items()))
                yield (
                    f"{subject} is not attached, and may be {drive['']}, which VM {vmid} has as `{key}`. "
                    f"Remove that for the node to get an empty disk, or attach it, as root on the VM's host: "
                    f"qm set {vmid} --{next(free_drives(config), 'virtio0')} "
                    f"{drive['']},serial={serial_of(disk.name)},discard=on"
                )
            continue
        # A disk that an admin has grown or moved is left as it is.
        size = min(recorded.gibibytes * GIB, live.size) if live else recorded.gibibytes * GIB
        if disk is None:
            yield (
                f"{subject} would be dropped; put it back in `disks`. To give up its data, replace the "
                f"node by naming it in `retired`, or have the operator detach the disk from VM {vmid}"
            )
        elif disk.size < size:
            sizes = f"from {format_size(size)} to {format_size(disk.size)}"
            yield f"{subject} cannot shrink {sizes}; put its `size` back, {_OR_REPLACE}"
        elif disk.storage and disk.storage not in (recorded.storage, live and live.storage):
            yield (
                f"{subject} cannot move from {recorded.storage} to {disk.storage}; put its `storage` back, "
                f"have the operator move that disk of VM {vmid} first, {_OR_REPLACE}"
            )
        elif disk.size > size and (storage := (live or recorded).storage) not in site.data_disks:
            yield (
                f"{subject} cannot grow, since {storage} is not among the site's `dataDisks`; put its `size` "
                f"back, have the operator move that disk of VM {vmid} first, {_OR_REPLACE}"
            )


def _other_problems(node: str, entry: Entry, pool: Nodes, host: str) -> Iterator[str]:
    before = entry.hardware
    if pool.bios != before.bios:
        yield (
            f"the `bios` of {node} cannot change from {before.bios} to {pool.bios}, since Talos deletes "
            f"the other boot loader at its first boot; put it back, {_OR_REPLACE}"
        )
    if any(old != new for old, new in zip(before.networks, pool.networks, strict=False)):
        yield (
            f"the `networks` of {node} cannot change from {_listed(before.networks)} to "
            f"{_listed(pool.networks)}, since each NIC is known by its position; add or remove only at the "
            f"end, {_OR_REPLACE}"
        )
    if pool.hosts and not {host, entry.host} & {*pool.hosts}:
        yield (
            f"{node} is on {host}, which is not among its pool's `hosts`, and no edit moves a VM; add "
            f"that host, have the operator migrate the VM first, {_OR_REPLACE}"
        )


def check_device_limits(
    tenant: Tenant[ProxmoxSettings], ledger: Ledger, vms: Iterable[VmPlan], snapshot: Snapshot
) -> Iterator[Finding]:
    """Refuses more devices while those that the tenant has yet to give up would take it beyond its grant.

    It could hold up their nodes' drains for ever. A node that is replaced to empty its host is not its doing.
    """
    replaced = {ledger.vmids.get(node) for node in ledger.replaced}
    held = {
        vmid: Counter(devices_in(each)) for vmid, each in snapshot.configs.items() if vmid not in replaced
    }
    at_most = held | {vm.vmid: Counter(vm.hardware.pci) | held.get(vm.vmid, Counter()) for vm in vms}
    for mapping, most in tenant.site.grant(tenant.name).pci.items():
        now, then = (sum(each[mapping] for each in counts.values()) for counts in (held, at_most))
        if most is not None and then > max(now, most):
            yield failed(
                "cannot-change",
                f"the tenant would hold {then} of the device {mapping} until its nodes have given theirs up, "
                f"and is granted {most}; give those up in one run, and ask for the others in the next",
            )


def check_missing_disks(vms: Iterable[VmPlan], snapshot: Snapshot) -> Iterator[Finding]:
    """Warns of each data disk that an earlier run was to give a VM, and that the VM does not have."""
    for vm in vms:
        before, config = _recorded(vm, snapshot), snapshot.configs.get(vm.vmid)
        names = {disk.name for disk in vm.hardware.disks}
        for disk in before.disks if before else ():
            if config and disk.name in names and attached_disk(config, disk.name) is None:
                yield warning(
                    "disk-missing",
                    f"VM {vm.vmid} ({vm.machine.name}) lacks its data disk {disk.name}. It gets an empty "
                    "one, and reboots, when an interrupted run is finished, or else with --refresh",
                )


def effects(
    vms: Iterable[VmPlan],
    leaving: Iterable[LeavingMachine],
    layout: Layout,
    snapshot: Snapshot,
    *,
    has_firewall: bool,
) -> Iterator[Effect]:
    """Says what each node gains and loses. The rollout's own forecast names the reboots."""
    nodes: dict[Effect, list[str]] = defaultdict(list)
    for vm in vms:
        before = _recorded(vm, snapshot)
        texts = list(_changes(before or NodeHardware(), vm.hardware))
        if before and (config := snapshot.configs.get(vm.vmid)):
            segments = enumerate([layout.segment, *(nic.segment for nic in vm.nics[: len(before.networks)])])
            texts += [
                f"gets MTU {segment.mtu} on {segment}"
                for index, segment in segments
                if segment.mtu and segment.mtu != mtu_of(config, index)
            ]
        for text in texts:
            nodes[Effect(text, False)].append(vm.machine.name)
        for name in before.networks[len(vm.nics) :] if before and has_firewall else ():
            text = f"the firewall closes network {name} at once, before any node is drained"
            nodes[Effect(text, True)].append(vm.machine.name)
    for each in leaving:
        entry = snapshot.ledger.nodes[each.machine.name] if snapshot.ledger else None
        if entry and (each.is_reachable or not entry.retired):
            when = "" if each.is_reachable else " once its host is back, and no successor gets its data"
            for disk in entry.hardware.disks:
                text = f"the data disk {_described(disk)} is deleted with its VM{when}"
                nodes[Effect(text, True)].append(each.machine.name)
    for effect, names in nodes.items():
        yield Effect(f"{effect.text}: {', '.join(names)}", effect.disrupts)


def _recorded(vm: VmPlan, snapshot: Snapshot) -> NodeHardware | None:
    """Returns the hardware that the ledger gives the VM, or None if that is yet to be made."""
    entry = snapshot.ledger.nodes.get(vm.machine.name) if snapshot.ledger else None
    return entry.hardware if entry and vm.vmid not in snapshot.free_vmids else None


def _changes(before: NodeHardware, after: NodeHardware) -> Iterator[str]:
    sizes = {disk.name: disk.gibibytes for disk in before.disks}
    for disk in after.disks:
        if disk.name not in sizes:
            yield f"gets the data disk {_described(disk)}"
        elif disk.gibibytes > sizes[disk.name]:
            yield f"the data disk {disk.name} grows from {sizes[disk.name]}Gi to {disk.gibibytes}Gi"
    yield from (f"gets a NIC on network {name}" for name in after.networks[len(before.networks) :])
    yield from (f"loses its NIC on network {name}" for name in before.networks[len(after.networks) :])
    if after.pci != before.pci:
        instead = f", in place of {_listed(before.pci)}" if before.pci else ""
        yield f"gets the PCI devices {_listed(after.pci)}{instead}" if after.pci else "loses its PCI devices"
    if after.machine != before.machine:
        yield f"gets the machine type {'q35' if after.machine == 'q35' else 'i440fx'}"


def _described(disk: RecordedDisk) -> str:
    return f"{disk.name} ({disk.gibibytes}Gi on {disk.storage})"


def _listed(names: Sequence[str]) -> str:
    return f"[{', '.join(names)}]"
