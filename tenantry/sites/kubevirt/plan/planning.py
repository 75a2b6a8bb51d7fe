"""Plans everything that a KubeVirt tenant consists of, from the files and one snapshot."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from ipaddress import IPv4Address

from tenantry.fleet.findings import Severity
from tenantry.fleet.health.readiness import TOPOLOGY_LABELS
from tenantry.fleet.plan.cluster import UNALLOCATED, LeavingMachine, Machine, Size
from tenantry.fleet.plan.effects import Effect
from tenantry.sites.cloud.plan import edits
from tenantry.sites.cloud.plan.cluster import cloud_machine, plan_cluster
from tenantry.sites.cloud.plan.marks import Mark, Stage
from tenantry.sites.cloud.plan.preflight import refuse
from tenantry.sites.cloud.plan.workloads import roles_of
from tenantry.sites.kubevirt.plan import access, boundary, nodes, objects, ownership, preflight, site_checks
from tenantry.sites.kubevirt.plan.model import KubeVirtPlan, KubeVirtTenant, VmPlan
from tenantry.sites.kubevirt.plan.record import Record, rotation_digest
from tenantry.sites.kubevirt.plan.snapshot import Contents, Snapshot
from tenantry.sites.plans import PlanContext


def plan(tenant: KubeVirtTenant, snapshot: Snapshot, context: PlanContext) -> KubeVirtPlan:
    """Returns the tenant's plan, or raises a `RefusalError` if applying it would be unsafe."""
    site, contents = tenant.site, snapshot.contents
    refuse(tenant, ownership.check_namespace(contents))
    refuse(tenant, ownership.check_names(contents))
    refuse(tenant, ownership.check_volumes(contents, may_adopt=site.grant(tenant.name).adopt_volumes))
    before = contents.record
    labels = {name: objects.labels_in(vm.row) for name, vm in contents.vms.items()}
    mark = edits.next_mark(tenant, before.mark if before else None, labels)
    refuse(tenant, edits.check_fixed_settings(before.mark if before else mark, mark, {}))

    vms = tuple(_vms(tenant, contents, mark))
    leaving = tuple(_leaving(tenant, contents))
    machines = [each.machine for each in vms]
    record = _next_record(tenant, before, mark, [*machines, *(each.machine for each in leaving)], context)
    cluster = plan_cluster(
        tenant,
        mark,
        recorded=before.mark if before else None,
        api_address=None,
        machines=machines,
        leaving=leaving,
        site_address=snapshot.server,
        connection={"kind": "kubevirt"},
    )
    cluster = replace(
        cluster,
        # The CCM sets neither, and the CSI node plugin finds its VM by the annotation.
        node_labels=dict.fromkeys(TOPOLOGY_LABELS, tenant.spec.site),
        node_annotations={"cluster.x-k8s.io/cluster-namespace": objects.namespace_of(tenant.name)},
    )
    confining = (boundary.quota(tenant, record), boundary.isolation(tenant))
    granted = {role: access.of_controller(tenant.name, role, record.generation) for role in roles_of(tenant)}
    manifests = [*confining, *(each for group in granted.values() for each in group)]
    names = {(objects.DECLARED_BY_NAME[each["kind"]], objects.name_in(each)) for each in manifests}
    names |= {(kind, each.name) for each in vms for kind in (objects.VM, objects.SERVICE, objects.SECRET)}
    names.add((objects.POLICY, boundary.CONTROL_PLANE))
    planned = KubeVirtPlan(
        cluster=cluster,
        is_new=before is None and not contents.vms,
        new_machines={each.name: objects.namespace_of(tenant.name) for each in vms if not each.live},
        effects=tuple(_effects(vms, contents)),
        may_need_repairs=before is not None and bool(ownership.absent(contents, names)),
        tenant=tenant,
        record=record,
        vms=vms,
        boundary=confining,
        access=granted,
        names=frozenset(names),
        server=site.endpoint or snapshot.server,
        host_identity=snapshot.installation.identity,
        has_record=before is not None or bool(contents.vms),
        is_bound=contents.is_bound,
    )
    # A recovery makes and changes nothing.
    if context.purpose == "recover":
        return planned
    findings = [
        *site_checks.check_isolation(site, snapshot.installation, [contents]),
        *preflight.check_features(planned, snapshot.installation.features),
        *preflight.check_storage(planned, snapshot),
        *preflight.check_edits(planned, snapshot),
    ]
    refuse(tenant, findings)
    return replace(
        planned, warnings=tuple(dict.fromkeys(f for f in findings if f.severity is Severity.WARNING))
    )


def generation_of_new_vms(mark: Mark) -> int:
    """The run that makes a VM raises the serial first, so the VM's successor gets another."""
    return mark.serial + 1


def _vms(tenant: KubeVirtTenant, contents: Contents, mark: Mark) -> Iterator[VmPlan]:
    for node, name in tenant.virtual_nodes.items():
        pool, vm, given = tenant.pools[name], contents.vms.get(node), contents.address_of(node)
        size = Size(pool.cpu, pool.memory, pool.disk)
        if vm and vm.stage is Stage.STARTED:
            yield VmPlan(_machine(tenant, node, vm.uuid, size, vm.address or given), vm.row)
        else:
            identity = nodes.system_uuid(node, generation_of_new_vms(mark))
            yield VmPlan(_machine(tenant, node, identity, size, given), None, has_predecessor=vm is not None)


def _leaving(tenant: KubeVirtTenant, contents: Contents) -> Iterator[LeavingMachine]:
    for node, vm in sorted(contents.vms.items()):
        if node not in tenant.virtual_nodes:
            machine = _machine(tenant, node, vm.uuid, vm.size, vm.address)
            yield LeavingMachine(machine, holds_volumes=vm.holds_volumes)


def _machine(
    tenant: KubeVirtTenant, node: str, identity: str, size: Size, address: IPv4Address | None
) -> Machine:
    return replace(
        cloud_machine(tenant, node, identity, size, platform=nodes.PLATFORM),
        address=address or UNALLOCATED,
        is_behind_nat=True,
        has_changing_address=True,
    )


def _next_record(
    tenant: KubeVirtTenant,
    before: Record | None,
    mark: Mark,
    machines: Sequence[Machine],
    context: PlanContext,
) -> Record:
    rotation = rotation_digest(tenant.settings.rotation)
    before = before or Record(mark, 0, rotation, most_nodes=0, most_disk=0)
    return Record(
        mark,
        before.generation + (context.rotates or rotation != before.rotation),
        rotation,
        most_nodes=max(before.most_nodes, len(machines)),
        most_disk=max(before.most_disk, sum(each.size.disk for each in machines)),
    )


def _effects(vms: Sequence[VmPlan], contents: Contents) -> Iterator[Effect]:
    for each in vms:
        if each.has_predecessor:
            is_held = contents.vms[each.name].stage is Stage.HELD
            reason = "it was never started" if is_held else "it has left the cluster"
            yield Effect(f"the VM {each.name} is deleted and made again: {reason}", disrupts=False)
