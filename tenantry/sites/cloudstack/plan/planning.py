"""Plans everything that a CloudStack tenant consists of, from the files and one snapshot."""

from collections.abc import Iterator
from dataclasses import replace

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.schema.values import format_size
from tenantry.sites.cloud.plan import edits
from tenantry.sites.cloud.plan.cluster import plan_cluster
from tenantry.sites.cloud.plan.firewall import narrowing_warning
from tenantry.sites.cloud.plan.marks import Stage
from tenantry.sites.cloud.plan.offers import sizes_for_scaling
from tenantry.sites.cloud.plan.preflight import check_not_management, check_quota, check_user_data, refuse
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.cloudstack.plan import firewall, machines, ownership, preflight
from tenantry.sites.cloudstack.plan.file_checks import CANNOT_ROTATE
from tenantry.sites.cloudstack.plan.limits import limits_for
from tenantry.sites.cloudstack.plan.marks import Record, rotation_digest
from tenantry.sites.cloudstack.plan.model import CloudStackPlan, CloudStackTenant, connection_of, project_of
from tenantry.sites.cloudstack.plan.snapshot import Snapshot
from tenantry.sites.plans import PlanContext

# The name under which the virtual router serves metadata. Only its own DNS knows it.
_METADATA_HOST = "data-server."


def plan(tenant: CloudStackTenant, snapshot: Snapshot, context: PlanContext) -> CloudStackPlan:
    """Returns the tenant's plan, or raises a `RefusalError` if applying it would be unsafe."""
    site, catalog, holdings = tenant.site, snapshot.catalog, snapshot.holdings
    if context.rotates and project_of(tenant):
        refuse(tenant, [failed("cannot-rotate", CANNOT_ROTATE)])
    refuse(tenant, ownership.check_project(tenant.name, holdings, is_given=bool(project_of(tenant))))
    refuse(tenant, [*preflight.check_site(site, catalog), *preflight.check_tenant(tenant, catalog)])
    record = _next_record(tenant, snapshot, rotates=context.rotates)
    mark = record.mark
    refuse(tenant, _check_edits(tenant, record, snapshot))

    api = holdings.addresses_of(tenant.name).get("")
    api_address = api.address if api else UNALLOCATED
    # The run that makes a VM raises the serial first, so its successor gets another identity.
    wanted, findings = machines.plan_machines(tenant, snapshot, api_address, identity=str(mark.serial + 1))
    refuse(tenant, findings)
    network = holdings.network_of(tenant.name)
    cluster = plan_cluster(
        tenant,
        mark,
        recorded=network.record.mark if network else None,
        api_address=api_address,
        machines=wanted,
        leaving=machines.leaving_machines(tenant, snapshot, api_address),
        site_address=site.endpoint,
        connection=connection_of(tenant),
    )
    allows_egress = (network or catalog.network_offerings[site.network_offering]).allows_egress_by_default
    staying = machines.staying_vms(tenant, snapshot)
    planned = CloudStackPlan(
        cluster=replace(cluster, static_hosts={_METADATA_HOST: cluster.subnet[1]}),
        is_new=not holdings.ca_of(tenant.name),
        new_machines={each.name: site.zone for each in wanted if each.name not in staying},
        tenant=tenant,
        record=record,
        limits={},
        peak={},
        egress=firewall.plan_egress(tenant, allows_by_default=allows_egress),
        load_balancers=firewall.plan_load_balancers(tenant),
        disk_offering_id=catalog.disk_offerings[site.disk_offering] if tenant.has_csi else "",
        offered_sizes=sizes_for_scaling(tenant, catalog.offers),
    )
    if problems := list(_check_files(planned, snapshot, allows_egress=allows_egress)):
        raise FileError(problems)
    refuse(tenant, _check_plan(planned, snapshot, context))
    missing = ownership.missing_objects(planned, snapshot)
    return replace(
        _with_limits(planned, snapshot),
        warnings=tuple(dict.fromkeys([*findings, *_lockout_warning(planned, snapshot)])),
        effects=tuple(_effects(planned, snapshot)),
        missing=missing,
        may_need_repairs=bool(missing) and not planned.is_new,
    )


def _next_record(tenant: CloudStackTenant, snapshot: Snapshot, *, rotates: bool) -> Record:
    holdings = snapshot.holdings
    before = network.record if (network := holdings.network_of(tenant.name)) else None
    mark = edits.next_mark(tenant, before.mark if before else None, holdings.vm_labels_of(tenant.name))
    rotation = rotation_digest(tenant.settings.rotation)
    generation = before.generation + (rotates or rotation != before.rotation) if before else 0
    return Record(replace(mark, ca=holdings.ca_of(tenant.name)), generation, rotation)


def _check_edits(tenant: CloudStackTenant, record: Record, snapshot: Snapshot) -> Iterator[Finding]:
    if (network := snapshot.holdings.network_of(tenant.name)) is None:
        return
    of_network: dict[str, tuple[object, object]] = {
        "network": (network.cidr, tenant.site.network_of(tenant.name)),
        "zone": (network.zone, tenant.site.zone),
        "networkOffering": (network.offering, tenant.site.network_offering),
    }
    yield from edits.check_fixed_settings(network.record.mark, record.mark, of_network)
    yield from edits.check_control_plane(tenant, snapshot.holdings.vm_labels_of(tenant.name), network.nodes)


def _with_limits(plan: CloudStackPlan, snapshot: Snapshot) -> CloudStackPlan:
    """Leaves room for everything twice, since what replaces a node or a template is made before that goes."""
    tenant = plan.tenant
    limits = limits_for(
        tenant, plan.counted_sizes * 2, len(tenant.spec.listeners) * 2, len(plan.templates) * 2
    )
    at_once = [*plan.counted_sizes, *(each.machine.size for each in plan.cluster.leaving)]
    listeners = {*tenant.spec.listeners, *snapshot.holdings.addresses_of(tenant.name)} - {""}
    templates = {*plan.templates, *(each.name for each in snapshot.templates)}
    return replace(plan, limits=limits, peak=limits_for(tenant, at_once, len(listeners), len(templates)))


def _check_files(plan: CloudStackPlan, snapshot: Snapshot, *, allows_egress: bool) -> Iterator[Finding]:
    """Finds the faults of the tenant's file that show only beside what the site says."""
    tenant = plan.tenant
    yield from check_not_management(plan.cluster, snapshot.management_address)
    if allows_egress and tenant.spec.firewall.egress is not None:
        yield tenant.document.finding(
            ("firewall", "egress"),
            f"the network offering {tenant.site.network_offering} lets everything out, and its rules can "
            "only block; remove this, or have the operator set a `networkOffering` whose policy is Deny",
        )


def _check_plan(plan: CloudStackPlan, snapshot: Snapshot, context: PlanContext) -> Iterator[Finding]:
    yield from ownership.check_kept_volumes(plan.tenant, snapshot)
    yield from ownership.check_planned_names(plan, snapshot)
    # A recovery makes and deletes nothing.
    if context.purpose != "recover":
        new = (each for each in plan.cluster.machines if each.name in plan.new_machines)
        yield from check_user_data(plan.cluster, new, "CloudStack", plan.tenant.site.user_data_limit)
    if context.purpose == "apply":
        yield from check_quota(plan.tenant, plan.counted_sizes)


def _lockout_warning(plan: CloudStackPlan, snapshot: Snapshot) -> Iterator[Finding]:
    """Warns in the run that narrows the API's firewall. Nothing says where the controllers dial from."""
    tenant, holdings = plan.tenant, snapshot.holdings
    api = holdings.addresses_of(tenant.name).get("")
    live = holdings.firewalls.get(api.id, ()) if api else ()
    narrows = not live or not {*live} <= {*plan.load_balancers[0].ingress}
    if tenant.has_ccm and not tenant.is_hosted and narrows and ANYWHERE not in tenant.site.admin_networks:
        yield narrowing_warning(tenant)


def _effects(plan: CloudStackPlan, snapshot: Snapshot) -> Iterator[Effect]:
    vms = snapshot.holdings.vms_of(plan.tenant.name)
    for each in plan.cluster.machines:
        if (vm := vms.get(each.name)) is None:
            continue
        if each.name in plan.new_machines:
            reason = "it was never started" if vm.stage is Stage.HELD else "it has left the cluster"
            yield Effect(f"the VM {each.name} is deleted and made again: {reason}", disrupts=False)
        elif each.size.disk > (disk := machines.size_of(vm, snapshot).disk):
            sizes = f"from {format_size(disk)} to {format_size(each.size.disk)}"
            yield Effect(f"the disk of {each.name} grows {sizes}, and cannot shrink again", disrupts=False)
    for listener, address in snapshot.holdings.addresses_of(plan.tenant.name).items():
        if listener and listener not in plan.tenant.spec.listeners:
            yield Effect(f"listener {listener} is removed, and gives up {address.address}", disrupts=True)
