"""Warns about a tenant's VMs. These warnings do not stop a run."""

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
        ("vm-left-over", _leftover_vms(tenant, snapshot)),
        ("vm-missing", _missing_vms(vms, snapshot)),
        ("retired-unknown", _unknown_retired_nodes(tenant, snapshot)),
    ):
        yield from (warning(code, message) for message in messages)


def _missing_vms(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[str]:
    recorded = snapshot.ledger.nodes if snapshot.ledger else {}
    for vm in vms:
        if (entry := recorded.get(vm.machine.name)) and not entry.retired and vm.vmid in snapshot.free_vmids:
            yield f"VM {vm.vmid} ({vm.machine.name}) is not there; if it was deleted by hand, use --refresh"


def _unknown_retired_nodes(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> Iterator[str]:
    """Finds the names in `retired` that no node ever had.

    The ledger forgets a node whose slot is reused, but it then has a node with a higher number.
    """

    def number(node: str) -> int:
        return int(node.rpartition("-")[2])

    known = [*(snapshot.ledger.nodes if snapshot.ledger else ()), *tenant.virtual_nodes]
    for node in tenant.spec.retired:
        if all(number(each) < number(node) for each in known if tenant.pool_of(each) == tenant.pool_of(node)):
            yield f"`retired` names {node}, but there is no such node; check its number"


def _leftover_vms(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> Iterator[str]:
    if snapshot.ledger is None:
        return
    for node, vmid in snapshot.ledger.vmids.items():
        if (
            snapshot.ledger.nodes[node].retired
            and vmid in snapshot.configs
            and node not in tenant.virtual_nodes
        ):
            yield (
                f"{node} was removed earlier, but VM {vmid} still exists; `tenantry up` deletes it, and so "
                "can you once its Node is gone"
            )
