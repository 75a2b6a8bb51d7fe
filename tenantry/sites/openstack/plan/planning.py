"""Plans everything that an OpenStack tenant consists of, from the files and one snapshot."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding, RefusalError, failed, warning
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.sites.cloud.plan.cluster import plan_cluster
from tenantry.sites.cloud.plan.firewall import narrowing_warning
from tenantry.sites.cloud.plan.offers import sizes_for_scaling
from tenantry.sites.cloud.plan.preflight import check_not_management, check_quota, check_user_data, refuse
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.openstack.plan import collections, edits, firewall, names, ownership, quotas
from tenantry.sites.openstack.plan.effects import effects_of
from tenantry.sites.openstack.plan.file_checks import NEEDS_OCTAVIA
from tenantry.sites.openstack.plan.load_balancers import plan_load_balancers
from tenantry.sites.openstack.plan.model import OpenStackPlan, OpenStackTenant, place_of, public_address
from tenantry.sites.openstack.plan.record import record_in
from tenantry.sites.openstack.plan.servers import ServerPlanner
from tenantry.sites.openstack.plan.snapshot import Snapshot
from tenantry.sites.plans import PlanContext

# Of base64.
MAX_USER_DATA_BYTES = 65535
_METADATA_SERVICE = "169.254.169.254"


def plan(tenant: OpenStackTenant, snapshot: Snapshot, context: PlanContext) -> OpenStackPlan:
    """Returns the tenant's plan, or raises a `RefusalError` if applying it would be unsafe."""
    contents = snapshot.contents
    refuse(
        tenant, [*ownership.check_project(contents), *ownership.check_kept_project(tenant, snapshot.project)]
    )
    refuse(tenant, ownership.check_servers(contents))
    external_network = _external_network(tenant, snapshot)
    record = edits.next_record(tenant, snapshot, rotates=context.rotates)
    refuse(tenant, edits.check_edits(tenant, record, external_network[0], snapshot))

    mark, place, has_octavia = record.mark, place_of(tenant, snapshot.access), record.endpoint == "octavia"
    planner = ServerPlanner(tenant, snapshot, record.endpoint)
    vip = (
        None if has_octavia or tenant.is_hosted else planner.addresses.address_of(names.vip_port(tenant.name))
    )
    # The run that makes a server raises the serial first, so its successor gets another identity.
    servers = planner.wanted(identity=str(mark.serial + 1))
    refuse(tenant, planner.findings)
    machines = tuple(each.machine for each in servers)
    cluster = plan_cluster(
        tenant,
        mark,
        recorded=recorded.mark if (recorded := record_in(contents)) else None,
        api_address=public_address(contents, names.endpoint(tenant.name)),
        machines=machines,
        leaving=planner.leaving(),
        site_address=place.auth_url,
        connection={"kind": "openstack", **asdict(place)},
    )
    planned = OpenStackPlan(
        cluster=replace(cluster, private_vip=vip, unproxied_hosts=(_METADATA_SERVICE,)),
        is_new=not (mark.ca or any(each.owner == tenant.name for each in contents.items)),
        new_machines={each.name: each.location or place.region for each in servers if each.is_new},
        tenant=tenant,
        place=place,
        access=snapshot.access,
        contents=contents,
        record=record,
        external_network=external_network,
        servers=tuple(servers),
        images=planner.images,
        server_groups=planner.groups,
        load_balancers=tuple(plan_load_balancers(tenant, machines) if has_octavia else ()),
        allowances=tuple(firewall.allowances_of(tenant, record.endpoint)),
        offered_sizes=sizes_for_scaling(tenant, planner.offers),
    )
    if problems := list(_check_files(planned, snapshot)):
        raise FileError(problems)
    refuse(tenant, _check_plan(planned, snapshot, context))
    return replace(
        planned,
        warnings=tuple(dict.fromkeys([*planner.findings, *_warnings(planned), *_api_warnings(planned)])),
        effects=tuple(effects_of(planned)),
        may_need_repairs=not planned.is_new and _may_need_repairs(planned),
    )


def _external_network(tenant: OpenStackTenant, snapshot: Snapshot) -> tuple[str, str]:
    """Returns the id and name of the one that the site names, or that the tenant has, or the only one."""
    networks, named = snapshot.external_networks, tenant.site.external_network
    used = {
        each.row["floating_network_id"] for each in snapshot.contents.own(collections.FLOATING_IPS).values()
    }
    fitting = [
        each for each in networks.items() if (named in each if named else each[0] in (used or networks))
    ]
    if len(fitting) == 1:
        return fitting[0]
    problem = f"the cloud has {'several' if fitting else 'no'} external networks"
    choices = f"one of {', '.join(sorted(networks.values()))}" if networks else "one, once there is one"
    message = f"{problem}{f' called {named}' if named else ''}; set the site's `externalNetwork` to {choices}"
    raise RefusalError(tenant.name, [failed("external-network", message)])


def _check_files(plan: OpenStackPlan, snapshot: Snapshot) -> Iterator[Finding]:
    """Finds the faults of the tenant's file that show only beside what the site says."""
    tenant = plan.tenant
    yield from check_not_management(plan.cluster, snapshot.management_address)
    if tenant.has_csi and collections.VOLUME not in plan.access.endpoints:
        yield tenant.document.finding(("csi",), "the site's catalog has no Cinder; set `csi: false`")
    reason = "it was made without Octavia" if tenant.is_hosted else "its endpoint is a VIP"
    for key in () if plan.record.endpoint == "octavia" else tenant.spec.listeners:
        yield tenant.document.finding(("listeners", key), f"{NEEDS_OCTAVIA}, as {reason}")


def _check_plan(plan: OpenStackPlan, snapshot: Snapshot, context: PlanContext) -> Iterator[Finding]:
    yield from ownership.check_names(plan)
    if context.rotates and not plan.record.makes_credentials:
        yield failed("cannot-rotate", edits.CANNOT_ROTATE)
    # A recovery makes and deletes nothing.
    if context.purpose != "recover":
        new = (each.machine for each in plan.servers if each.is_new)
        yield from check_user_data(plan.cluster, new, "Nova", MAX_USER_DATA_BYTES)
        yield from quotas.check_room(plan, snapshot.limits)
        yield from _check_locks(plan)
    if context.purpose == "apply":
        yield from check_quota(plan.tenant, plan.counted_sizes)


def _check_locks(plan: OpenStackPlan) -> Iterator[Finding]:
    staying = {each.name for each in plan.servers if not each.is_new}
    for node, server in plan.contents.own(collections.SERVERS).items():
        if server.row.get("locked") and node not in staying:
            yield failed(
                "server-protected",
                f"{node} would be deleted, but someone has locked it; keep the node, or lift the lock",
                f"openstack server unlock {server.id}",
            )


def _warnings(plan: OpenStackPlan) -> Iterator[Finding]:
    if plan.tenant.spec.rotation and not plan.record.makes_credentials:
        yield plan.tenant.document.finding(("rotation",), f"has no effect: {edits.CANNOT_ROTATE}")
    for balancer in plan.contents.own(collections.LOAD_BALANCERS).values():
        if balancer.row["provisioning_status"] == "ERROR":
            yield warning(
                "load-balancer-failed",
                f"Octavia has put {balancer} in ERROR, and changes nothing on it. Have it failed over, or "
                "delete it and run again, which keeps its floating IP",
                f"openstack loadbalancer delete --cascade {balancer.id}",
            )


def _api_warnings(plan: OpenStackPlan) -> Iterator[Finding]:
    tenant, contents = plan.tenant, plan.contents
    if tenant.is_hosted or ANYWHERE in firewall.api_sources(tenant):
        return
    if plan.record.endpoint == "vip":
        yield tenant.fleet_document.finding(
            ("sites", tenant.spec.site, "adminNetworks"),
            f"does not guard port {API_PORT} of {tenant.name}, which is open to anyone without Octavia",
        )
        return
    group = contents.own(collections.SECURITY_GROUPS).get(names.security_group(tenant.name))
    live = (
        {each for each in firewall.rules_in(group.row) if f"tcp {API_PORT} from" in each} if group else None
    )
    if tenant.has_ccm and not (
        live and live <= {*firewall.rules_of(tenant, "octavia", "", contents.router_addresses)}
    ):
        yield narrowing_warning(tenant)


def _may_need_repairs(plan: OpenStackPlan) -> bool:
    """Says whether something may have been deleted by hand, or the plugin's login may have been replaced."""
    lacks_objects = any(key not in plan.contents.own(collection) for collection, key in plan.objects())
    return lacks_objects or not plan.contents.router_interface or not plan.record.makes_credentials
