"""Says why a VM does not run, and what in a namespace is not as the files say."""

from collections.abc import Iterator
from ipaddress import IPv4Address

from tenantry.fleet.findings import Finding, failed
from tenantry.sites.cloud.diagnose.servers import state_of
from tenantry.sites.cloud.plan.marks import TENANT
from tenantry.sites.cloud.plan.workloads import roles_of
from tenantry.sites.inventory import MachineState
from tenantry.sites.kubevirt.plan import access, boundary, objects
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.objects import Json
from tenantry.sites.kubevirt.plan.snapshot import Contents, Vm

_LONGEST_CAUSE = 300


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


def altered(
    tenant: KubeVirtTenant, contents: Contents, endpoint: IPv4Address | None = None
) -> Iterator[tuple[objects.Kind, str]]:
    """Yields each object that confines the tenant and is gone or differs, with a sentence that says so.

    A sweep reads only the site. Without the control plane's `endpoint`, any one address passes for it.
    """
    record = contents.record
    if record is None:
        return
    wanted = [boundary.quota(tenant, record), boundary.isolation(tenant)]
    wanted.append(boundary.control_plane(tenant.name, str(endpoint or _endpoint_in(contents))))
    for role in roles_of(tenant):
        # The last is a Secret, which a sweep cannot read.
        wanted += access.of_controller(tenant.name, role, record.generation)[:-1]
    for manifest in wanted:
        kind, name = objects.DECLARED_BY_NAME[manifest["kind"]], objects.name_in(manifest)
        live = contents.every(kind).get(name)
        if live is None:
            yield kind, f"{kind.name} {name} is missing"
        elif any(live.get(key) != manifest[key] for key in manifest.keys() - {"metadata"}):
            yield kind, f"{kind.name} {name} is not as the files say"


def _endpoint_in(contents: Contents) -> str:
    spec = contents.every(objects.POLICY).get(boundary.CONTROL_PLANE, {}).get("spec", {})
    peers: list[Json] = [peer for rule in spec.get("egress") or () for peer in rule.get("to") or ()] or [{}]
    return str(peers[0].get("ipBlock", {}).get("cidr", "")).removesuffix("/32")
