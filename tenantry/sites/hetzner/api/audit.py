"""Reads each tenant's project for `audit`."""

from collections.abc import Sequence
from dataclasses import replace

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import failed, failures, findings_in, unverified
from tenantry.sites.cloud.api.hosted import endpoint_in_rules
from tenantry.sites.cloud.api.projects import for_each_project
from tenantry.sites.hetzner.api import snapshots
from tenantry.sites.hetzner.api.client import connect
from tenantry.sites.hetzner.api.doctor import reachability
from tenantry.sites.hetzner.diagnose.audit import audit_project
from tenantry.sites.hetzner.plan.model import HetznerTenant
from tenantry.sites.hetzner.settings import HetznerSettings
from tenantry.sites.reports import Audit, SiteReport


def audit(site: HetznerSettings, tenants: Sequence[HetznerTenant]) -> SiteReport[Audit]:
    results = for_each_project(tenants, _audit_tenant)
    digests = {name: each[0] for name, each in results.items() if isinstance(each, tuple)}
    audits = {}
    for name, result in results.items():
        if isinstance(result, TenantryError):
            audits[name] = Audit([*findings_in(result), unverified("not-checked", "its project")])
            continue
        digest, audits[name] = result
        # The project's labels show this only once one of the two is live, and only to the other.
        if others := [each for each in digests if each != name and digests[each] == digest]:
            shared = failed(
                "token-shared", f"{', '.join(others)} has the same token; give each its own project"
            )
            audits[name] = replace(audits[name], findings=[shared, *failures(audits[name].findings)])
    live = [name for name, each in audits.items() if each.is_live]
    return SiteReport(failures([reachability(site, results)]), audits, live)


def _audit_tenant(tenant: HetznerTenant) -> tuple[str, Audit]:
    """Returns a digest of the tenant's token, and the audit of its project."""
    api = connect(tenant)
    return api.token_digest, audit_project(
        tenant, snapshots.read_project(api, tenant), endpoint_in_rules(tenant)
    )
