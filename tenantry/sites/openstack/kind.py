"""OpenStack behind the site interface. Its libraries and Pulumi are imported where they are used."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.sites.adoption import Adoption, SecretReader
from tenantry.sites.cloud.api.extras import MissingExtraError
from tenantry.sites.cloud.plan.workloads import controller_workloads
from tenantry.sites.interface import Controllers, Credentials, Progress, SiteKind
from tenantry.sites.inventory import Inventory
from tenantry.sites.machines import Machines
from tenantry.sites.openstack import state, state_repairs
from tenantry.sites.openstack.api import errors, logins
from tenantry.sites.openstack.diagnose import controller_logs, setup
from tenantry.sites.openstack.plan import file_checks, planning, workloads
from tenantry.sites.openstack.plan.model import OpenStackPlan, OpenStackTenant, Place
from tenantry.sites.openstack.plan.snapshot import Snapshot
from tenantry.sites.openstack.scaffold import SCAFFOLD
from tenantry.sites.openstack.settings import OpenStackSettings
from tenantry.sites.plans import Claim, PlanContext
from tenantry.sites.reports import Audit, Diagnosis, Leftover, SiteDescription, SiteRecord, SiteReport
from tenantry.sites.state import SiteState, StateRepairs, StoredResource

if TYPE_CHECKING:
    from tenantry.components.site import SiteComponents, SiteComponentsArgs
    from tenantry.provider.resource import Resource

# A path depends on where the fleet is checked out.
_NOT_INPUTS = ("tenants", "limits", "clouds_file", "ca_file", "application_credential")


class OpenStackKind(SiteKind[OpenStackSettings, Snapshot, OpenStackPlan]):
    settings_model = OpenStackSettings
    resource_types = state.RESOURCE_TYPES
    transient_failures = errors.TRANSIENT
    no_room_failures = ("No valid host", "Quota exceeded")
    plugins = ("openstack",)
    scaffold = SCAFFOLD

    def check_tenant(self, tenant: OpenStackTenant) -> Iterator[Finding]:
        return file_checks.check_tenant(tenant)

    def check_site(self, site: OpenStackSettings, fleet: FleetFile) -> Iterator[Finding]:
        return file_checks.check_site(site)

    def claims(self, tenant: OpenStackTenant) -> Iterator[Claim]:
        return file_checks.claims(tenant)

    def tenants_named(self, site: OpenStackSettings) -> Iterator[tuple[Location, str]]:
        return ((("tenants", name), name) for name in site.tenants)

    def inputs(self, tenant: OpenStackTenant) -> object:
        both = tenant.site, tenant.site.grant(tenant.name)
        return [{name: value for name, value in each if name not in _NOT_INPUTS} for each in both]

    def quota(self, tenant: OpenStackTenant) -> Quota:
        return tenant.site.quota_of(tenant.name)

    def credentials(self, site: OpenStackSettings) -> Credentials:
        given = (grant.application_credential for grant in site.tenants.values())
        return Credentials(
            logins.variables_of(site),
            site.ca_file,
            of_tenants=[each for credential in given for each in logins.references_in(credential)],
            files=logins.files_of(site),
            secrets_in_files=partial(logins.secrets_in_files, site),
        )

    def tenant_credentials(self, tenant: OpenStackTenant) -> Credentials:
        return replace(
            self.credentials(tenant.site), environment=logins.variables_of(tenant.site, tenant.name)
        )

    def controllers(self, tenant: OpenStackTenant) -> Controllers:
        drivers, judge_log = workloads.drivers_of(tenant), partial(controller_logs.diagnose_log, tenant)
        return Controllers(controller_workloads(tenant, drivers), drivers.tenant_releases, judge_log)

    def prerequisites(self, tenant: OpenStackTenant) -> list[Prerequisite]:
        return setup.tenant_prerequisites(tenant)

    def setup_script(self, site: OpenStackSettings) -> str:
        return setup.site_setup_script(site)

    def observe(self, tenant: OpenStackTenant, *, to_write: bool) -> Snapshot:
        from tenantry.sites.openstack.api import snapshots

        if find_spec("pulumi_openstack") is None:
            raise MissingExtraError("openstack", "pulumi-openstack")
        return snapshots.observe(tenant, to_write=to_write)

    def plan(self, tenant: OpenStackTenant, snapshot: Snapshot, context: PlanContext) -> OpenStackPlan:
        return planning.plan(tenant, snapshot, context)

    def declare(self, plan: OpenStackPlan, args: "SiteComponentsArgs") -> "SiteComponents":
        from tenantry.sites.openstack.components.site import OpenStackComponents

        return OpenStackComponents(plan, args)

    def provider_resources(self) -> "Sequence[type[Resource]]":
        from tenantry.sites.openstack import resources

        return [getattr(resources, name) for name in resources.__all__]

    def machines(self, tenant: OpenStackTenant) -> Machines:
        from tenantry.sites.openstack.api.machines import OpenStackMachines
        from tenantry.sites.openstack.api.project import project_of, required

        return OpenStackMachines(lambda: required(project_of(tenant), tenant.name))

    def machines_at(self, tenant: str, connection: Mapping[str, str]) -> Machines:
        from tenantry.sites.openstack.api.machines import OpenStackMachines
        from tenantry.sites.openstack.api.project import required
        from tenantry.sites.openstack.resources.on_site import project_at

        place = Place(**{name: value for name, value in connection.items() if name != "kind"})
        return OpenStackMachines(lambda: required(project_at(place), tenant))

    def read_state(self, resources: Sequence[StoredResource]) -> SiteState:
        return state.read(resources)

    def record(self, tenant: OpenStackTenant, *, to_write: bool) -> SiteRecord | None:
        from tenantry.sites.openstack.api import snapshots

        return snapshots.record(tenant, to_write=to_write)

    def adoption(self, plan: OpenStackPlan, snapshot: Snapshot, read_secret: SecretReader) -> Adoption:
        from tenantry.sites.openstack.adoption import OpenStackAdoption

        return OpenStackAdoption(plan, read_secret)

    def delete_record(self, tenant: OpenStackTenant) -> None:
        from tenantry.sites.openstack.api import leftovers

        leftovers.delete_record(tenant)

    def wait_for_tasks(self, tenant: OpenStackTenant, progress: Progress) -> None:
        from tenantry.sites.openstack.api import leftovers

        leftovers.wait_for_tasks(tenant, progress)

    def state_repairs(
        self, tenant: OpenStackTenant, plan: OpenStackPlan | None, resources: Sequence[StoredResource]
    ) -> StateRepairs:
        # A destroy goes by the marks, and needs nothing of the plugin.
        return state_repairs.repairs_for(plan, resources) if plan else StateRepairs()

    def leftovers(self, tenant: OpenStackTenant, plan: OpenStackPlan | None) -> list[Leftover]:
        from tenantry.sites.openstack.api import leftovers

        return leftovers.find(tenant, plan)

    def delete_leftover(self, tenant: OpenStackTenant, leftover: Leftover, progress: Progress) -> None:
        from tenantry.sites.openstack.api import leftovers

        leftovers.delete(tenant, leftover, progress)

    def kept_volumes(self, tenant: OpenStackTenant, last: SiteRecord | None, *, delete: bool) -> list[str]:
        from tenantry.sites.openstack.api import volumes

        return volumes.kept_volumes(tenant, delete=delete)

    def remedies(self, tenant: OpenStackTenant, failure: str) -> list[str]:
        return setup.remedies(tenant, failure)

    def inventory(self, site: OpenStackSettings) -> Inventory[OpenStackSettings]:
        from tenantry.sites.openstack.api import inventory

        return inventory.read_site(site)

    def tenant_inventory(self, tenant: OpenStackTenant) -> Inventory[OpenStackSettings]:
        from tenantry.sites.openstack.api import inventory

        return inventory.read_tenant(tenant)

    def diagnose(self, site: OpenStackSettings, tenants: Sequence[OpenStackTenant]) -> SiteReport[Diagnosis]:
        from tenantry.sites.openstack.api import reports

        return reports.diagnose(site, tenants)

    def describe(self, site: OpenStackSettings) -> SiteDescription:
        from tenantry.sites.openstack.api import reports

        return reports.describe(site)

    def audit(self, site: OpenStackSettings, tenants: Sequence[OpenStackTenant]) -> SiteReport[Audit]:
        from tenantry.sites.openstack.api import reports

        return reports.audit(site, tenants)


KIND = OpenStackKind()
