"""Hetzner Cloud behind the site interface. Whatever needs `hcloud` or Pulumi is imported where it is used."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tenantry.fleet.findings import Finding, Location, unverified
from tenantry.fleet.plan.prerequisites import Prerequisite, outside_services
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.sites.hetzner.plan import file_checks, planning
from tenantry.sites.hetzner.plan.model import HetznerPlan, HetznerTenant
from tenantry.sites.hetzner.plan.snapshot import Snapshot
from tenantry.sites.hetzner.settings import HetznerSettings
from tenantry.sites.interface import Credentials, SiteKind
from tenantry.sites.machines import Machines
from tenantry.sites.plans import Claim, PlanContext
from tenantry.sites.reports import Audit, SiteReport

if TYPE_CHECKING:
    from tenantry.components.site import SiteComponents, SiteComponentsArgs

# A token's path depends on where the fleet is checked out.
_NOT_INPUTS = ("tenants", "limits", "token")


class HetznerKind(SiteKind[HetznerSettings, Snapshot, HetznerPlan]):
    settings_model = HetznerSettings

    def check_tenant(self, tenant: HetznerTenant) -> Iterator[Finding]:
        return file_checks.check_tenant(tenant)

    def check_site(self, site: HetznerSettings, fleet: FleetFile) -> Iterator[Finding]:
        return file_checks.check_site(site)

    def claims(self, tenant: HetznerTenant) -> Iterator[Claim]:
        return file_checks.claims(tenant)

    def tenants_named(self, site: HetznerSettings) -> Iterator[tuple[Location, str]]:
        yield from ((("tenants", name), name) for name in site.tenants)

    def inputs(self, tenant: HetznerTenant) -> object:
        shared = {name: value for name, value in tenant.site if name not in _NOT_INPUTS}
        return shared, {name: value for name, value in tenant.site.grant(tenant.name) if name != "token"}

    def quota(self, tenant: HetznerTenant) -> Quota:
        return tenant.site.quota_of(tenant.name)

    def credentials(self, site: HetznerSettings) -> Credentials:
        places = [site.token, *(grant.token for grant in site.tenants.values())]
        environment = {"HCLOUD_ENDPOINT": site.endpoint, "HCLOUD_TOKEN": None}
        return Credentials(environment, of_tenants=[each for each in places if each])

    def tenant_credentials(self, tenant: HetznerTenant) -> Credentials:
        token = tenant.site.token_of(tenant.name, tenant.spec.id)
        return Credentials({"HCLOUD_ENDPOINT": tenant.site.endpoint, "HCLOUD_TOKEN": token})

    def prerequisites(self, tenant: HetznerTenant) -> list[Prerequisite]:
        return list(outside_services(tenant, "Hetzner's name servers"))

    def setup_script(self, site: HetznerSettings) -> str:
        return "# Each tenant needs a project of its own. `tenantry site-setup TENANT` lists what it needs.\n"

    def observe(self, tenant: HetznerTenant, *, to_write: bool) -> Snapshot:
        from tenantry.sites.hetzner.api import snapshots

        return snapshots.observe(tenant, to_write=to_write)

    def plan(self, tenant: HetznerTenant, snapshot: Snapshot, context: PlanContext) -> HetznerPlan:
        return planning.plan(tenant, snapshot, context)

    def declare(self, plan: HetznerPlan, args: "SiteComponentsArgs") -> "SiteComponents":
        from tenantry.sites.hetzner.components.site import HetznerComponents

        return HetznerComponents(plan, args)

    def machines(self, tenant: HetznerTenant) -> Machines:
        from tenantry.sites.hetzner.api.client import connect
        from tenantry.sites.hetzner.api.machines import HetznerMachines

        return HetznerMachines(connect(tenant), tenant.name)

    def machines_at(self, tenant: str, connection: Mapping[str, str]) -> Machines:
        from tenantry.sites.hetzner.api.machines import HetznerMachines
        from tenantry.sites.hetzner.resources.on_site import api_at

        return HetznerMachines(api_at(connection["endpoint"], tenant), tenant)

    def audit(self, site: HetznerSettings, tenants: Sequence[HetznerTenant]) -> SiteReport[Audit]:
        unchecked = unverified("not-checked", "a Hetzner project is not audited")
        return SiteReport([], {each.name: Audit([unchecked]) for each in tenants})


KIND = HetznerKind()
