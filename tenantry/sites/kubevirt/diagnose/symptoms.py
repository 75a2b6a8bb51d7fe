"""Says what state each VM is in, and why one does not run."""

from collections.abc import Iterator

from tenantry.fleet.findings import Finding, failed, ok
from tenantry.sites.cloud.diagnose.servers import state_of
from tenantry.sites.cloud.plan.marks import TENANT
from tenantry.sites.inventory import MachineState
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.model import KubeVirtPlan
from tenantry.sites.kubevirt.plan.snapshot import Contents, Vm

_LONGEST_CAUSE = 300


def placement_summary(plan: KubeVirtPlan) -> Finding:
    if count := len(plan.new_machines):
        return ok(
            "placement", f"its new VMs can be made: {count} in {objects.namespace_of(plan.tenant.name)}"
        )
    return ok("placement", "its VMs are all there")


def status_of(vm: Vm) -> str:
    """Returns `running`, `stopped`, or KubeVirt's own word for a VM that it is yet to start."""
    if vm.is_switched_off:
        return "stopped"
    word = str(vm.row.get("status", {}).get("printableStatus") or "Starting")
    return "running" if vm.is_running else "Starting" if word in ("Running", "Stopped") else word


def cause_of(vm: Vm, contents: Contents) -> str:
    """Returns what KubeVirt and CDI say of a VM that should run, and does not."""
    disk = contents.every(objects.DATA_VOLUME).get(vm.disk_name)
    is_imported = disk is None or disk.get("status", {}).get("phase") == "Succeeded"
    rows = filter(None, [None if is_imported else disk, vm.instance, vm.row])
    conditions = (each for row in rows for each in row.get("status", {}).get("conditions") or ())
    unmet = (each for each in conditions if (each["status"] == "True") == (each["type"] == "Failure"))
    messages = dict.fromkeys(each.get("message", "") for each in unmet if each["type"] != "LiveMigratable")
    return " ".join("; ".join(filter(None, messages)).split())[:_LONGEST_CAUSE]


def not_started(contents: Contents) -> Iterator[tuple[str, Finding]]:
    """Yields each node whose VM is switched on but does not run, with the finding."""
    for node, vm in sorted(contents.vms.items()):
        if not (vm.is_switched_off or vm.is_running):
            cause = cause_of(vm, contents) or "KubeVirt gives no reason"
            look = f"kubectl -n {objects.namespace_of(contents.tenant)} describe vm {node}"
            yield node, failed("vm-not-starting", f"the VM {node} is {status_of(vm)}: {cause}", look)


def machine_states(contents: Contents) -> dict[str, MachineState]:
    """Returns the state of each node's VM. A node's Service outlives its VM, and so remembers it."""
    states = {}
    for node in contents.own(objects.SERVICE):
        if node in contents.every(objects.VM):
            remedy = f"Give its VM the label {TENANT}={contents.tenant} again"
            states[node] = MachineState("foreign", remedy=remedy)
        else:
            states[node] = MachineState("gone")
    for node, vm in contents.vms.items():
        details = {"host": vm.host, "cpus": vm.size.cpu, "memory": vm.size.memory}
        status, remedy = status_of(vm), ""
        # To replace a VM that its host cluster cannot start would mend nothing.
        if status not in ("running", "stopped"):
            status, remedy = (
                "unknown",
                f"KubeVirt has it as {status}; see `tenantry doctor {contents.tenant}`",
            )
        states[node] = state_of(vm.stage, status, details, remedy)
    return states
