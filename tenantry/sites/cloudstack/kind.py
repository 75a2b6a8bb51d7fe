"""CloudStack behind the site interface. Whatever needs `cs` or Pulumi is imported where it is used."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.fleet.schema.values import SecretRef
from tenantry.sites.adoption import Adoption, SecretReader
from tenantry.sites.cloud.plan.workloads import controller_workloads
from tenantry.sites.cloudstack import state
from tenantry.sites.cloudstack.api import errors
from tenantry.sites.cloudstack.diagnose import controller_logs, setup
from tenantry.sites.cloudstack.plan import file_checks, planning, workloads
from tenantry.sites.cloudstack.plan.model import CloudStackPlan, CloudStackTenant, project_of
from tenantry.sites.cloudstack.plan.snapshot import Snapshot
from tenantry.sites.cloudstack.scaffold import SCAFFOLD
from tenantry.sites.cloudstack.settings import CloudStackSettings, ProjectGrant
from tenantry.sites.interface import Controllers, Credentials, Progress, SiteKind
from tenantry.sites.inventory import Inventory
from tenantry.sites.machines import Machines
from tenantry.sites.plans import Claim, PlanContext
from tenantry.sites.reports import Audit, Diagnosis, Leftover, SiteDescription, SiteRecord, SiteReport
from tenantry.sites.state import SiteState, StateRepairs, StoredResource

if TYPE_CHECKING:
    from tenantry.components.site import SiteComponents, SiteComponentsArgs
    from tenantry.provider.resource import Resource

# A file's path depends on where the fleet is checked out.
_NOT_INPUTS = ("tenants", "limits", "api_key", "secret_key", "ca_file")


class CloudStackKind(SiteKind[CloudStackSettings, Snapshot, CloudStackPlan]):
    settings_model = CloudStackSettings
    resource_types = state.RESOURCE_TYPES
    transient_codes = frozenset({"rate-limited"})
    transient_failures = errors.TRANSIENT
    no_room_failures = ("CloudStack .*[(]error 53[235][)]",)
    scaffold = SCAFFOLD

    def check_tenant(self, tenant: CloudStackTenant) -> Iterator[Finding]:
        return file_checks.check_tenant(tenant)

    def check_site(self, site: CloudStackSettings, fleet: FleetFile) -> Iterator[Finding]:
        return file_checks.check_site(site)

    def site_warnings(self, site: CloudStackSettings) -> Iterator[tuple[Location, str]]:
        return file_checks.site_warnings(site)

    def tenant_warnings(self, tenant: CloudStackTenant) -> Iterator[Finding]:
        return file_checks.tenant_warnings(tenant)

    def claims(self, tenant: CloudStackTenant) -> Iterator[Claim]:
        return file_checks.claims(tenant)

    def tenants_named(self, site: CloudStackSettings) -> Iterator[tuple[Location, str]]:
        yield from ((("tenants", name), name) for name in site.tenants)

    def inputs(self, tenant: CloudStackTenant) -> object:
        shared = {name: value for name, value in tenant.site if name not in _NOT_INPUTS}
        return shared, {name: value for name, value in tenant.site.grant(tenant.name) if name != "keys"}

    def quota(self, tenant: CloudStackTenant) -> Quota:
        return tenant.site.quota_of(tenant.name)

    def credentials(self, site: CloudStackSettings) -> Credentials:
        environment: dict[str, str | SecretRef] = {
            "CLOUDSTACK_ENDPOINT": site.endpoint,
            "CLOUDSTACK_KEY": site.api_key,
            "CLOUDSTACK_SECRET": site.secret_key,
        }
        given = [each for grant in site.tenants.values() for each in _given_keys(grant).values()]
        return Credentials(environment, site.ca_file, of_tenants=given)

    def tenant_credentials(self, tenant: CloudStackTenant) -> Credentials:
        shared = self.credentials(tenant.site)
        own = {} if tenant.is_unreviewed else _given_keys(tenant.site.grant(tenant.name))
        return replace(shared, environment={**shared.environment, **own}, of_tenants=())

    def controllers(self, tenant: CloudStackTenant) -> Controllers:
        drivers, judge_log = workloads.drivers_of(tenant), partial(controller_logs.diagnose_log, tenant)
        return Controllers(controller_workloads(tenant, drivers), drivers.tenant_releases, judge_log)

    def prerequisites(self, tenant: CloudStackTenant) -> list[Prerequisite]:
        return setup.tenant_prerequisites(tenant)

    def setup_script(self, site: CloudStackSettings) -> str:
        return setup.site_setup_script(site)

    def observe(self, tenant: CloudStackTenant, *, to_write: bool) -> Snapshot:
        from tenantry.sites.cloudstack.api import snapshots

        return snapshots.observe(tenant, to_write=to_write)

    def plan(self, tenant: CloudStackTenant, snapshot: Snapshot, context: PlanContext) -> CloudStackPlan:
        return planning.plan(tenant, snapshot, context)

    def declare(self, plan: CloudStackPlan, args: "SiteComponentsArgs") -> "SiteComponents":
        from tenantry.sites.cloudstack.components.site import CloudStackComponents

        return CloudStackComponents(plan, args)

    def provider_resources(self) -> "Sequence[type[Resource]]":
        from tenantry.sites.cloudstack import resources

        return [getattr(resources, name) for name in resources.__all__]

    def machines(self, tenant: CloudStackTenant) -> Machines:
        from tenantry.sites.cloudstack.api.client import connect
        from tenantry.sites.cloudstack.api.machines import CloudStackMachines

        return CloudStackMachines(connect(tenant.site), tenant.name, project_of(tenant))

    def machines_at(self, tenant: str, connection: Mapping[str, str]) -> Machines:
        from tenantry.sites.cloudstack.api.client import connect_by_environment
        from tenantry.sites.cloudstack.api.machines import CloudStackMachines

        api = connect_by_environment(connection["endpoint"], tenant)
        return CloudStackMachines(api, tenant, connection["project"])

    def read_state(self, resources: Sequence[StoredResource]) -> SiteState:
        return state.read(resources)

    def record(self, tenant: CloudStackTenant, *, to_write: bool) -> SiteRecord | None:
        from tenantry.sites.cloudstack.api import snapshots

        return snapshots.record(tenant, to_write=to_write)

    def adoption(self, plan: CloudStackPlan, snapshot: Snapshot, read_secret: SecretReader) -> Adoption:
        from tenantry.sites.cloudstack.adoption import CloudStackAdoption

        return CloudStackAdoption(plan, snapshot, read_secret)

    def delete_record(self, tenant: CloudStackTenant) -> None:
        from tenantry.sites.cloudstack.api import leftovers

        leftovers.delete_record(tenant)

    def wait_for_tasks(self, tenant: CloudStackTenant, progress: Progress) -> None:
        from tenantry.sites.cloudstack.api import leftovers

        leftovers.wait_for_tasks(tenant, progress)

    def state_repairs(
        self, tenant: CloudStackTenant, plan: CloudStackPlan | None, resources: Sequence[StoredResource]
    ) -> StateRepairs:
        return state.repairs_for(plan, resources)

    def leftovers(self, tenant: CloudStackTenant, plan: CloudStackPlan | None) -> list[Leftover]:
        from tenantry.sites.cloudstack.api import leftovers

        return leftovers.find(tenant, plan)

    def delete_leftover(self, tenant: CloudStackTenant, leftover: Leftover, progress: Progress) -> None:
        from tenantry.sites.cloudstack.api import leftovers

        leftovers.delete(tenant, leftover, progress)

    def kept_volumes(self, tenant: CloudStackTenant, last: SiteRecord | None, *, delete: bool) -> list[str]:
        from tenantry.sites.cloudstack.api import volumes

        return volumes.kept_volumes(tenant, delete=delete)

    def inventory(self, site: CloudStackSettings) -> Inventory[CloudStackSettings]:
        from tenantry.sites.cloudstack.api import inventory

        return inventory.read(site)

    def tenant_inventory(self, tenant: CloudStackTenant) -> Inventory[CloudStackSettings]:
        from tenantry.sites.cloudstack.api import inventory

        return inventory.read_one(tenant)

    def diagnose(
        self, site: CloudStackSettings, tenants: Sequence[CloudStackTenant]
    ) -> SiteReport[Diagnosis]:
        from tenantry.sites.cloudstack.api import doctor

        return doctor.diagnose(site, tenants)

    def describe(self, site: CloudStackSettings) -> SiteDescription:
        from tenantry.sites.cloudstack.api import doctor

        return doctor.describe(site)

    def audit(self, site: CloudStackSettings, tenants: Sequence[CloudStackTenant]) -> SiteReport[Audit]:
        from tenantry.sites.cloudstack.api import audit

        return audit.audit(site, tenants)


def _given_keys(grant: ProjectGrant) -> dict[str, SecretRef]:
    """Returns the keys of an existing project's controllers, each under a variable's name."""
    return {
        f"CLOUDSTACK_{role}_{part}".upper().replace("-", "_"): reference
        for role, pair in grant.keys.by_role().items()
        for part, reference in (("key", pair.api_key), ("secret", pair.secret_key))
    }


KIND = CloudStackKind()
