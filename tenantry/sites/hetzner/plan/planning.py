"""Plans everything that a Hetzner tenant consists of, from the files and one snapshot."""

from collections.abc import Iterator
from dataclasses import replace

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.plan.cluster import static_machines
from tenantry.fleet.schema.tenant_file import location_of
from tenantry.sites.cloud.plan.cluster import plan_cluster
from tenantry.sites.cloud.plan.preflight import check_not_management, check_quota, check_user_data, refuse
from tenantry.sites.hetzner.plan import edits, load_balancers, ownership, preflight
from tenantry.sites.hetzner.plan.addresses import PrivateAddresses
from tenantry.sites.hetzner.plan.effects import effects_of
from tenantry.sites.hetzner.plan.file_checks import CANNOT_ROTATE, NEEDS_DISCOVERY
from tenantry.sites.hetzner.plan.firewall import plan_firewall
from tenantry.sites.hetzner.plan.model import HetznerPlan, HetznerTenant
from tenantry.sites.hetzner.plan.price import price_of
from tenantry.sites.hetzner.plan.servers import leaving_machines, plan_servers, sizes_for_scaling
from tenantry.sites.hetzner.plan.snapshot import Snapshot
from tenantry.sites.plans import PlanContext


def plan(tenant: HetznerTenant, snapshot: Snapshot, context: PlanContext) -> HetznerPlan:
    """Returns the tenant's plan, or raises a `RefusalError` if applying it would be unsafe."""
    site, catalog = tenant.site, snapshot.catalog
    if context.rotates:
        refuse(tenant, [failed("cannot-rotate", CANNOT_ROTATE)])
    refuse(tenant, ownership.check_project(tenant.name, snapshot))
    refuse(tenant, ownership.check_volumes(tenant.name, snapshot))
    refuse(tenant, ownership.check_renamed(tenant.name, snapshot))
    refuse(tenant, preflight.check_locations(tenant, catalog))
    zone = _home_zone(tenant, snapshot)
    mark = edits.next_mark(tenant, snapshot)
    refuse(tenant, edits.check_edits(tenant, mark, zone, snapshot))

    addresses = PrivateAddresses(tenant.name, site.network_of(tenant.name), snapshot)
    # The run that makes a server raises the serial first, so its successor gets another identity.
    servers, findings = plan_servers(tenant, snapshot, zone, addresses, identity=str(mark.serial + 1))
    balancers = load_balancers.plan_load_balancers(tenant, snapshot, zone, addresses)
    findings += [found for each in balancers for found in load_balancers.check(tenant, each, snapshot)]
    refuse(tenant, findings)

    machines = (*(each.machine for each in servers), *static_machines(tenant))
    uses_kubespan = any(each.private_address is None for each in machines)
    cluster = plan_cluster(
        tenant,
        mark,
        recorded=snapshot.mark_of(tenant.name),
        api_address=None if tenant.is_hosted else balancers[0].address,
        machines=machines,
        leaving=leaving_machines(tenant, snapshot),
        site_address=site.endpoint,
        connection={"kind": "hetzner", "endpoint": site.endpoint},
    )
    cluster = replace(
        cluster,
        discovery=site.discovery or "",
        uses_kubespan=uses_kubespan,
        static_networks=tuple(site.grant(tenant.name).static),
    )
    planned = HetznerPlan(
        cluster=cluster,
        warnings=tuple(dict.fromkeys(findings)),
        is_new=snapshot.network is None and not snapshot.servers_of(tenant.name),
        new_machines={each.name: each.location for each in servers if each.is_new},
        tenant=tenant,
        mark=mark,
        zone=zone,
        firewall=plan_firewall(tenant, balancers, uses_kubespan=uses_kubespan),
        servers=tuple(servers),
        load_balancers=tuple(balancers),
        offered_sizes=sizes_for_scaling(tenant, catalog),
    )
    if problems := list(_check_files(planned, snapshot)):
        raise FileError(problems)
    refuse(tenant, _check_plan(planned, snapshot, context))
    return replace(
        planned,
        effects=tuple(effects_of(planned, snapshot)),
        price=price_of(planned, snapshot),
        may_need_repairs=not planned.is_new and ownership.lacks_objects(planned, snapshot),
    )


def _home_zone(tenant: HetznerTenant, snapshot: Snapshot) -> str:
    """Returns the zone of the private network. No pool of a hosted tenant is sure to stay, so it does."""
    recorded = snapshot.mark_of(tenant.name)
    if (tenant.is_hosted or (recorded and recorded.is_hosted)) and snapshot.network and snapshot.network.zone:
        return snapshot.network.zone
    return snapshot.catalog.zones[preflight.home_location(tenant)]


def _check_files(plan: HetznerPlan, snapshot: Snapshot) -> Iterator[Finding]:
    """Finds the faults of the tenant's file that show only beside what the site says."""
    tenant = plan.tenant
    yield from check_not_management(plan.cluster, snapshot.management_address)
    if not tenant.site.discovery:
        for pool in {each.machine.pool for each in plan.servers if each.machine.private_address is None}:
            owner = "tenant" if tenant.is_hosted else "control plane"
            problem = f"a pool outside the {owner}'s network zone, {plan.zone}, {NEEDS_DISCOVERY}"
            yield tenant.document.finding((*location_of(pool), "location"), problem)


def _check_plan(plan: HetznerPlan, snapshot: Snapshot, context: PlanContext) -> Iterator[Finding]:
    yield from ownership.check_names(plan, snapshot)
    yield from ownership.check_addresses(plan, snapshot)
    # A recovery makes and deletes nothing.
    if context.purpose != "recover":
        new = (each.machine for each in plan.servers if each.is_new)
        yield from preflight.check_limits(plan, snapshot)
        yield from preflight.check_network(plan, snapshot)
        yield from preflight.check_firewall(plan)
        yield from check_user_data(plan.cluster, new, "Hetzner", preflight.MAX_USER_DATA_BYTES)
        yield from preflight.check_protection(plan, snapshot)
    if context.purpose == "apply":
        yield from check_quota(plan.tenant, plan.counted_sizes)
