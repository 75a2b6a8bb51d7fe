"""`audit` on a Proxmox site: what each tenant's tokens and VMs can really reach. Nothing here writes."""

from collections.abc import Sequence

from clients.sites import Audit, SiteReport
from clients.sites.proxmox import firewalls, rights
from clients.sites.proxmox.api import Proxmox, login_for, side_by_side
from clients.sites.proxmox.observing import look_at
from clients.sites.proxmox.surveying import survey
from fleet.errors import TenantryError
from fleet.findings import findings_in, ok, unverified
from fleet.sites.proxmox import access, access_audit, machine_audit
from fleet.sites.proxmox.privileges import AclEntry
from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.sites.proxmox.snapshot import Survey
from fleet.tenant import Tenant


def audit(site: ProxmoxSettings, tenants: Sequence[Tenant[ProxmoxSettings]]) -> SiteReport[Audit]:
    try:
        api = Proxmox(login_for(site))
        needs = rights.needs_of(api, site, tenants)
        held = rights.read_rights(api, needs)
        if held.sees_everything(needs):
            seen, acl = survey(api, site), rights.read_acl(api)
            return SiteReport(
                [], {each.name: _tenant(api, each, seen, acl) for each in tenants}, seen.ledgers
            )
        reasons = rights.gaps(api, held, needs)
    except TenantryError as error:
        reasons = findings_in(error)
    unchecked = Audit([unverified("not-checked", "anything, until its site can be read")])
    return SiteReport(reasons, {tenant.name: unchecked for tenant in tenants})


def _tenant(api: Proxmox, tenant: Tenant[ProxmoxSettings], seen: Survey, acl: Sequence[AclEntry]) -> Audit:
    try:
        snapshot = look_at(api, tenant, seen)
        accounts = rights.accounts(
            api, [access.identity(tenant.name, each).user for each in access.CONTROLLERS]
        )
        guests = [snapshot.guests[vmid] for vmid in snapshot.configs]
        rules = side_by_side(
            lambda guest: firewalls.read(api, firewalls.path_of(guest.host, guest.vmid)), guests
        )
    except TenantryError as error:
        return Audit(findings_in(error))
    found = list(dict.fromkeys(access_audit.leaks(tenant.name, snapshot, accounts, acl, api.principal)))
    if snapshot.ledger is None:
        return Audit(found or [ok("not-created", "it is not on the site")])
    live = dict(zip(snapshot.configs, rules, strict=True))
    found = found or [ok("tokens", "its tokens reach nothing but its own pool and storage")]
    found += machine_audit.findings(tenant, snapshot, snapshot.ledger, live)
    return Audit(found, list(access_audit.reach(tenant.name, snapshot, accounts, acl)), is_live=True)
