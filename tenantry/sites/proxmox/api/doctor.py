"""Checks a Proxmox site for `doctor`. It goes as far as it can, and says what it could not check."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, Severity, findings_in, ok, unverified, warning
from tenantry.fleet.tenant import Tenant
from tenantry.sites.plans import PlanContext
from tenantry.sites.proxmox.api import firewalls, rights
from tenantry.sites.proxmox.api.client import Proxmox, login_for
from tenantry.sites.proxmox.api.endpoints import check_endpoints
from tenantry.sites.proxmox.api.snapshots import (
    is_free,
    read_for_plan,
    vm_volumes,
    with_hosted_address,
    with_owners,
)
from tenantry.sites.proxmox.api.survey import survey
from tenantry.sites.proxmox.diagnose import preflight, privileges, symptoms
from tenantry.sites.proxmox.plan import orphans, user_cfg, workloads
from tenantry.sites.proxmox.plan.layout import layout_for
from tenantry.sites.proxmox.plan.network import isolation
from tenantry.sites.proxmox.plan.network.audit import check_vm_networks
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan, plan
from tenantry.sites.proxmox.plan.snapshot import Orphan, Snapshot, Survey
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.reports import Diagnosis, SiteReport


def diagnose(site: ProxmoxSettings, tenants: Sequence[Tenant[ProxmoxSettings]]) -> SiteReport[Diagnosis]:
    found: list[Finding] = []
    try:
        api = Proxmox(login_for(site))
        needs = rights.needs_of(api, site, tenants)
        found += _connection_findings(api, site)
        held = rights.read_rights(api, needs)
        identities = [identity for tenant in tenants for identity in workloads.identities(tenant)]
        found += preflight.check_setup(held) or [
            *(rights.gaps(api, held, needs) or [ok("privileges", "it holds every privilege that it needs")]),
            *privileges.altered_roles(held.roles, identities),
        ]
        seen = survey(api, site) if held.sees_everything(needs) else None
    except TenantryError as error:
        found, seen = [*found, *findings_in(error)], None
    if seen is None:
        gap = unverified(
            "not-checked", "hosts, quorum, storage, bridges and VMIDs, until the above is mended"
        )
        unchecked = Diagnosis([unverified("not-checked", "its VMs and storage, until the site can be read")])
        return SiteReport([*found, gap], {tenant.name: unchecked for tenant in tenants})
    found += [
        *preflight.check_cluster(seen),
        *preflight.check_hosts(site, seen),
        *preflight.check_hardware(site, seen),
        user_cfg.report(seen.user_cfg_bytes),
    ]
    try:
        disks = with_owners(vm_volumes(api, site, seen, tenants))
    except TenantryError as error:
        found, disks = [*found, unverified("not-checked", f"left-over disks: {error}")], []
    plans: list[ProxmoxPlan] = []
    return SiteReport(
        found,
        {tenant.name: _diagnose_tenant(api, tenant, seen, disks, plans) for tenant in tenants},
        seen.ledgers,
    )


def _connection_findings(api: Proxmox, site: ProxmoxSettings) -> Iterator[Finding]:
    yield from check_endpoints(api)
    if site.insecure:
        yield warning("certificate-not-trusted", "`insecure: true` is set, so its certificate is not checked")


def _diagnose_tenant(
    api: Proxmox, tenant: Tenant[ProxmoxSettings], seen: Survey, disks: list[Orphan], plans: list[ProxmoxPlan]
) -> Diagnosis:
    """Diagnoses one tenant, and adds its plan to `plans` so that later ones are placed as `up` would."""
    try:
        snapshot = read_for_plan(api, tenant, seen, with_volumes=True)
    except TenantryError as error:
        return Diagnosis(findings_in(error))
    try:
        plans.append(made := plan(tenant, snapshot, PlanContext(tuple(plans))))
        found = [symptoms.placement_summary(made), *made.warnings]
    except TenantryError as error:
        found = findings_in(error)
    found += isolation.check_named_servers(tenant)
    try:
        tokens = _read_tokens(api, tenant, snapshot)
        if snapshot.ledger:
            addressed, live = with_hosted_address(tenant, snapshot), firewalls.read_all(api, snapshot)
            rewired = check_vm_networks(tenant, addressed, snapshot.ledger, live)
            found += [replace(each, severity=Severity.WARNING) for each in rewired]
        found += [each for each in _left_over_disks(api, tenant, snapshot, disks) if each not in found]
    except TenantryError as error:
        found, tokens = [*found, *findings_in(error)], {}
    return Diagnosis(
        findings=[*found, *symptoms.check_controller_tokens(tenant, snapshot, tokens)],
        is_live=snapshot.ledger is not None,
        serial=snapshot.ledger.serial if snapshot.ledger else 0,
        machine_problems=dict(symptoms.check_machines(tenant, snapshot)),
        cloud_problems=dict(symptoms.check_ccm_visibility(tenant, snapshot, tokens)),
    )


def _left_over_disks(
    api: Proxmox, tenant: Tenant[ProxmoxSettings], snapshot: Snapshot, disks: list[Orphan]
) -> Iterator[Finding]:
    """Warns of the tenant's unused disks. One of a guest whose config was not read may well be in use."""
    layout = layout_for(tenant.site, tenant.name, tenant.spec.id)
    for disk in orphans.unreferenced_disks(disks, layout, snapshot):
        config = snapshot.configs.get(disk.vmid)
        if config and config.options:
            yield orphans.left_over(disk, has_guest=True)
        elif disk.vmid not in snapshot.guests and is_free(api, disk.vmid):
            yield orphans.left_over(disk, has_guest=False)


def _read_tokens(api: Proxmox, tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> symptoms.Tokens:
    """Returns what each controller's token can reach, or None if it is gone or its user is disabled."""
    if snapshot.ledger is None:
        return {}
    accounts = rights.accounts(api, [identity.user for identity in workloads.identities(tenant)])
    generation = snapshot.ledger.token_generation
    return {
        identity.controller: account.reach.get(identity.token(generation))
        if account and account.enabled
        else None
        for identity in workloads.identities(tenant)
        for account in [accounts.get(identity.user)]
    }
