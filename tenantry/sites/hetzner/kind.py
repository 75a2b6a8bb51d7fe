"""Hetzner Cloud behind the site interface. Whatever needs `hcloud` or Pulumi is imported where it is used."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.sites.adoption import Adoption, SecretReader
from tenantry.sites.cloud.plan.workloads import controller_workloads
from tenantry.sites.hetzner import state
from tenantry.sites.hetzner.api import errors
from tenantry.sites.hetzner.diagnose import controller_logs, setup
from tenantry.sites.hetzner.plan import file_checks, planning, workloads
from tenantry.sites.hetzner.plan.model import HetznerPlan, HetznerTenant
from tenantry.sites.hetzner.plan.snapshot import Snapshot
from tenantry.sites.hetzner.scaffold import SCAFFOLD
from tenantry.sites.hetzner.settings import HetznerSettings
from tenantry.sites.interface import Controllers, Credentials, Progress, SiteKind
from tenantry.sites.inventory import Inventory
from tenantry.sites.machines import Machines
from tenantry.sites.plans import Claim, PlanContext
from tenantry.sites.reports import Audit, Diagnosis, Leftover, SiteDescription, SiteRecord, SiteReport
from tenantry.sites.state import SiteState, StateRepairs, StoredResource

if TYPE_CHECKING:
    from tenantry.components.site import SiteComponents, SiteComponentsArgs
    from tenantry.provider.resource import Resource

# A token's path depends on where the fleet is checked out.
_NOT_INPUTS = ("tenants", "limits", "token")


class HetznerKind(SiteKind[HetznerSettings, Snapshot, HetznerPlan]):
    settings_model = HetznerSettings
    resource_types = state.RESOURCE_TYPES
    transient_codes = frozenset({"rate-limited", "site-maintenance"})
    transient_failures = errors.TRANSIENT
    no_room_failures = ("Hetzner .*[(](resource_unavailable|resource_limit_exceeded|placement_error)[)]",)
    scaffold = SCAFFOLD

    def check_tenant(self, tenant: HetznerTenant) -> Iterator[Finding]:
        return file_checks.check_tenant(tenant)

    def check_site(self, site: HetznerSettings, fleet: FleetFile) -> Iterator[Finding]:
        return file_checks.check_site(site)

    def tenant_warnings(self, tenant: HetznerTenant) -> Iterator[Finding]:
        return file_checks.tenant_warnings(tenant)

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

    def controllers(self, tenant: HetznerTenant) -> Controllers:
        judge_log = partial(controller_logs.diagnose_log, tenant)
        drivers = workloads.drivers_of(tenant)
        return Controllers(controller_workloads(tenant, drivers), drivers.tenant_releases, judge_log)

    def prerequisites(self, tenant: HetznerTenant) -> list[Prerequisite]:
        return setup.tenant_prerequisites(tenant)

    def setup_script(self, site: HetznerSettings) -> str:
        return setup.site_setup_script(site)

    def observe(self, tenant: HetznerTenant, *, to_write: bool) -> Snapshot:
        from tenantry.sites.hetzner.api import snapshots

        return snapshots.observe(tenant, to_write=to_write)

    def plan(self, tenant: HetznerTenant, snapshot: Snapshot, context: PlanContext) -> HetznerPlan:
        return planning.plan(tenant, snapshot, context)

    def declare(self, plan: HetznerPlan, args: "SiteComponentsArgs") -> "SiteComponents":
        from tenantry.sites.hetzner.components.site import HetznerComponents

        return HetznerComponents(plan, args)

    def provider_resources(self) -> "Sequence[type[Resource]]":
        from tenantry.sites.hetzner import resources

        return [getattr(resources, name) for name in resources.__all__]

    def machines(self, tenant: HetznerTenant) -> Machines:
        from tenantry.sites.hetzner.api.client import connect
        from tenantry.sites.hetzner.api.machines import HetznerMachines

        return HetznerMachines(connect(tenant), tenant.name)

    def machines_at(self, tenant: str, connection: Mapping[str, str]) -> Machines:
        from tenantry.sites.hetzner.api.machines import HetznerMachines
        from tenantry.sites.hetzner.resources.on_site import api_at

        return HetznerMachines(api_at(connection["endpoint"], tenant), tenant)

    def read_state(self, resources: Sequence[StoredResource]) -> SiteState:
        return state.read(resources)

    def record(self, tenant: HetznerTenant, *, to_write: bool) -> SiteRecord | None:
        from tenantry.sites.hetzner.api import snapshots

        return snapshots.record(tenant, to_write=to_write)

    def adoption(self, plan: HetznerPlan, snapshot: Snapshot, read_secret: SecretReader) -> Adoption:
        from tenantry.sites.hetzner.adoption import HetznerAdoption

        return HetznerAdoption(plan, snapshot, read_secret)

    def delete_record(self, tenant: HetznerTenant) -> None:
        from tenantry.sites.hetzner.api import leftovers

        leftovers.delete_record(tenant)

    def wait_for_tasks(self, tenant: HetznerTenant, progress: Progress) -> None:
        from tenantry.sites.hetzner.api import leftovers

        leftovers.wait_for_tasks(tenant, progress)

    def state_repairs(
        self, tenant: HetznerTenant, plan: HetznerPlan | None, resources: Sequence[StoredResource]
    ) -> StateRepairs:
        from tenantry.sites.hetzner.api.repairs import repairs_for

        return repairs_for(tenant, plan, resources)

    def leftovers(self, tenant: HetznerTenant, plan: HetznerPlan | None) -> list[Leftover]:
        from tenantry.sites.hetzner.api import leftovers

        return leftovers.find(tenant, plan)

    def delete_leftover(self, tenant: HetznerTenant, leftover: Leftover, progress: Progress) -> None:
        from tenantry.sites.hetzner.api import leftovers

        leftovers.delete(tenant, leftover, progress)

    def kept_volumes(self, tenant: HetznerTenant, last: SiteRecord | None, *, delete: bool) -> list[str]:
        from tenantry.sites.hetzner.api import volumes

        return volumes.kept_volumes(tenant, delete=delete)

    def tenant_inventory(self, tenant: HetznerTenant) -> Inventory[HetznerSettings]:
        from tenantry.sites.hetzner.api import inventory

        return inventory.read(tenant)

    def diagnose(self, site: HetznerSettings, tenants: Sequence[HetznerTenant]) -> SiteReport[Diagnosis]:
        from tenantry.sites.hetzner.api import doctor

        return doctor.diagnose(site, tenants)

    def describe(self, site: HetznerSettings) -> SiteDescription:
        from tenantry.sites.hetzner.api import doctor

        return doctor.describe(site)

    def audit(self, site: HetznerSettings, tenants: Sequence[HetznerTenant]) -> SiteReport[Audit]:
        from tenantry.sites.hetzner.api import audit

        return audit.audit(site, tenants)


KIND = HetznerKind()
