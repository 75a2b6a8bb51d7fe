"""What does not stop a run, but what its user should know."""

from collections import Counter
from collections.abc import Iterator

from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.sites.proxmox.snapshot import Snapshot
from fleet.sites.proxmox.vms import VmPlan
from fleet.tenant import Tenant


def about(tenant: Tenant[ProxmoxSettings], vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[str]:
    yield from _crowding(vms)
    yield from _sizes_not_applied(vms, snapshot)
    yield from _leftovers(tenant, snapshot)
    yield from _missing(vms, snapshot)


def _crowding(vms: tuple[VmPlan, ...]) -> Iterator[str]:
    hosts = Counter(vm.host for vm in vms if vm.machine.is_control_plane)
    for host, count in hosts.items():
        if count > 1:
            yield f"{count} control-plane nodes share host {host}: no other was usable when they were made"


def _sizes_not_applied(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[str]:
    for vm in vms:
        if (live := snapshot.vms.get(vm.vmid)) and live.config:
            if live.config.disk != vm.size.disk:
                yield f"{vm.machine.name} keeps the boot disk that it has: `disk` applies to new nodes only"
            if (live.config.cpu, live.config.memory) != (vm.size.cpu, vm.size.memory):
                yield f"{vm.machine.name} gets its new CPU and memory once VM {vm.vmid} is power-cycled"


def _missing(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[str]:
    recorded = snapshot.ledger.nodes if snapshot.ledger else {}
    for vm in vms:
        if (entry := recorded.get(vm.machine.name)) and not entry.retired and vm.vmid in snapshot.free_vmids:
            yield f"VM {vm.vmid} ({vm.machine.name}) is not there; if it was deleted by hand, use --refresh"


def _leftovers(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> Iterator[str]:
    if snapshot.ledger is None:
        return
    for node, vmid in snapshot.ledger.vmids.items():
        if snapshot.ledger.nodes[node].retired and vmid in snapshot.vms and node not in tenant.virtual_nodes:
            yield f"{node} was removed earlier, but VM {vmid} still exists; if it was migrated, use --refresh"
