"""Finds what each tenant's tokens and VMs can really reach, for `audit`. Nothing here writes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Severity, failures, findings_in, ok, unverified
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.api import firewalls, rights
from tenantry.sites.proxmox.api.client import Proxmox, in_parallel, login_for
from tenantry.sites.proxmox.api.snapshots import read_config, read_tenant, with_hosted_address
from tenantry.sites.proxmox.api.survey import survey
from tenantry.sites.proxmox.diagnose import access_audit, machine_audit, privileges
from tenantry.sites.proxmox.diagnose.privileges import AclEntry
from tenantry.sites.proxmox.plan import access, workloads
from tenantry.sites.proxmox.plan.snapshot import Survey
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.reports import Audit, SiteReport


def audit(site: ProxmoxSettings, tenants: Sequence[Tenant[ProxmoxSettings]]) -> SiteReport[Audit]:
    """Audits the tenants. If the login cannot see the whole site, each is reported as unverified."""
    try:
        api = Proxmox(login_for(site))
        needs = rights.needs_of(api, site, tenants)
        held = rights.read_rights(api, needs)
        if held.sees_everything(needs):
            seen, acl = survey(api, site), rights.read_acl(api)
            pools = _pools_of_storages(api, acl)
            identities = [identity for each in tenants for identity in workloads.identities(each)]
            return SiteReport(
                list(privileges.altered_roles(held.roles, identities)),
                {each.name: _audit_tenant(api, each, seen, acl, pools) for each in tenants},
                seen.ledgers,
            )
        reasons = rights.gaps(api, held, needs)
    except TenantryError as error:
        reasons = findings_in(error)
    unchecked = Audit([unverified("not-checked", "anything, until its site can be read")])
    return SiteReport(reasons, {tenant.name: unchecked for tenant in tenants})


def _audit_tenant(
    api: Proxmox,
    tenant: Tenant[ProxmoxSettings],
    seen: Survey,
    acl: Sequence[AclEntry],
    pools: Mapping[str, list[str]],
) -> Audit:
    try:
        snapshot = with_hosted_address(tenant, read_tenant(api, tenant, seen))
        accounts = rights.accounts(
            api, [access.identity(tenant.name, each).user for each in access.CONTROLLERS]
        )
        guests = [snapshot.guests[vmid] for vmid in snapshot.configs]
        live = firewalls.read_all(api, snapshot)
        pending = in_parallel(lambda guest: read_config(api, guest, pending=True), guests)
    except TenantryError as error:
        return Audit(findings_in(error))
    found = list(
        dict.fromkeys(access_audit.audit_access(tenant.name, snapshot, accounts, acl, api.principal))
    )
    found += access_audit.pooled_storages(tenant.name, pools)
    if snapshot.ledger is None:
        return Audit(found or [ok("not-created", "it is not on the site")])
    found = found or [ok("tokens", "its tokens reach nothing but its own pool and storage")]
    coming = replace(snapshot, configs=dict(zip(snapshot.configs, pending, strict=True)))
    now, later = (
        machine_audit.audit_machines(tenant, each, snapshot.ledger, live) for each in (snapshot, coming)
    )
    # A change that waits for the VM's next start counts too.
    waiting = [each for each in failures(later) if each not in now]
    found += [*(each for each in now if each in later or each.severity is not Severity.OK), *waiting]
    return Audit(found, list(access_audit.reach(tenant.name, snapshot, accounts, acl)), is_live=True)


def _pools_of_storages(api: Proxmox, acl: Sequence[AclEntry]) -> dict[str, list[str]]:
    """Returns the pools that each storage is in, among the pools that an ACL names.

    Proxmox lists a named pool's members to any login.
    """
    names = sorted({entry.path.removeprefix("/pool/") for entry in acl if entry.path.startswith("/pool/")})
    pools = defaultdict(list)
    for name, found in zip(
        names, in_parallel(lambda name: api.find("/pools", poolid=name), names), strict=True
    ):
        for member in found[0]["members"] if found else ():
            pools[member.get("storage")].append(name)
    return pools
