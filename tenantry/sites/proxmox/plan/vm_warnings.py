"""What does not stop a run, but what its user should know about the tenant's VMs."""

from collections.abc import Iterator

from tenantry.fleet.findings import Finding, warning
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.snapshot import Snapshot
from tenantry.sites.proxmox.plan.vms import VmPlan
from tenantry.sites.proxmox.settings import ProxmoxSettings


def find_warnings(
    tenant: Tenant[ProxmoxSettings], vms: tuple[VmPlan, ...], snapshot: Snapshot
) -> Iterator[Finding]:
    for code, messages in (
        ("vm-left-over", _leftovers(tenant, snapshot)),
        ("vm-missing", _missing(vms, snapshot)),
        ("retired-unknown", _never_made(tenant, snapshot)),
    ):
        yield from (warning(code, message) for message in messages)


def _missing(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[str]:
    recorded = snapshot.ledger.nodes if snapshot.ledger else {}
    for vm in vms:
        if (entry := recorded.get(vm.machine.name)) and not entry.retired and vm.vmid in snapshot.free_vmids:
            yield f"VM {vm.vmid} ({vm.machine.name}) is not there; if it was deleted by hand, use --refresh"


def _never_made(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> Iterator[str]:
    """The ledger forgets a node whose slot is used again, but then it has one with a higher number."""

    def number(node: str) -> int:
        return int(node.rpartition("-")[2])

    known = [*(snapshot.ledger.nodes if snapshot.ledger else ()), *tenant.virtual_nodes]
    for node in tenant.spec.retired:
        if all(number(each) < number(node) for each in known if tenant.pool_of(each) == tenant.pool_of(node)):
            yield f"`retired` names {node}, but there is no such node; check its number"


def _leftovers(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> Iterator[str]:
    if snapshot.ledger is None:
        return
    for node, vmid in snapshot.ledger.vmids.items():
        if (
            snapshot.ledger.nodes[node].retired
            and vmid in snapshot.guests
            and node not in tenant.virtual_nodes
        ):
            yield f"{node} was removed earlier, but VM {vmid} still exists; `tenantry up` deletes it"
