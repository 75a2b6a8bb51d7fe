"""Proxmox VE behind the site interface. Whatever needs the API or Pulumi is imported where it is used."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.fleet.tenant import Tenant
from tenantry.sites.adoption import Adoption, SecretReader
from tenantry.sites.interface import Controllers, Credentials, Progress, SiteKind
from tenantry.sites.inventory import Inventory
from tenantry.sites.machines import Machines
from tenantry.sites.plans import Claim, PlanContext
from tenantry.sites.proxmox import state
from tenantry.sites.proxmox.diagnose import controller_logs, plugin_errors, setup
from tenantry.sites.proxmox.plan import file_checks, hardware_checks, planning, workloads
from tenantry.sites.proxmox.plan.network import firewall, pod_traffic
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.plan.snapshot import Snapshot
from tenantry.sites.proxmox.scaffold import SCAFFOLD
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.proxmox.state_repairs import repairs_for
from tenantry.sites.reports import Audit, Diagnosis, Leftover, SiteDescription, SiteRecord, SiteReport
from tenantry.sites.state import SiteState, StateRepairs, StoredResource

if TYPE_CHECKING:
    from tenantry.components.site import SiteComponents, SiteComponentsArgs
    from tenantry.provider.resource import Resource

ProxmoxTenant = Tenant[ProxmoxSettings]

# A path depends on where the fleet is checked out.
_NOT_INPUTS = ("tenants", "limits", "token", "username", "password", "ca_file")


class ProxmoxKind(SiteKind[ProxmoxSettings, Snapshot, ProxmoxPlan]):
    settings_model = ProxmoxSettings
    resource_types = state.RESOURCE_TYPES
    transient_codes = frozenset({"host-offline", "no-quorum"})
    transient_failures = plugin_errors.TRANSIENT
    scaffold = SCAFFOLD

    def check_tenant(self, tenant: ProxmoxTenant) -> Iterator[Finding]:
        yield from file_checks.check_tenant(tenant)
        yield from hardware_checks.check_tenant(tenant)

    def check_site(self, site: ProxmoxSettings, fleet: FleetFile) -> Iterator[Finding]:
        yield from file_checks.check_site(site, fleet)
        yield from hardware_checks.check_site(site)

    def site_warnings(self, site: ProxmoxSettings) -> Iterator[tuple[Location, str]]:
        return file_checks.site_warnings(site)

    def tenant_warnings(self, tenant: ProxmoxTenant) -> Iterator[Finding]:
        return pod_traffic.warnings(tenant)

    def claims(self, tenant: ProxmoxTenant) -> Iterator[Claim]:
        return file_checks.claims(tenant)

    def tenants_named(self, site: ProxmoxSettings) -> Iterator[tuple[Location, str]]:
        yield from ((("tenants", name), name) for name in site.tenants)
        if site.firewall.management_tenant:
            yield ("firewall", "managementTenant"), site.firewall.management_tenant

    def inputs(self, tenant: ProxmoxTenant) -> object:
        site = tenant.site
        shared = {name: value for name, value in site if name not in _NOT_INPUTS}
        # Other tenants' grants count only as far as the rules name them.
        closed = firewall.out_of_bounds(site) if firewall.is_wanted(tenant) else ()
        hosting = ["hosts control planes"] if firewall.hosts_control_planes(tenant) else []
        return shared, site.grant(tenant.name), closed, *hosting

    def quota(self, tenant: ProxmoxTenant) -> Quota:
        return tenant.site.quota.overridden_by(tenant.site.grant(tenant.name).quota)

    def credentials(self, site: ProxmoxSettings) -> Credentials:
        def secret_part(credential: str) -> str:
            return credential.rpartition("=")[2] if site.token else credential

        environment = {
            "PROXMOX_VE_ENDPOINT": site.endpoints[0],
            # The plugin takes one endpoint. Our own provider takes them all.
            "TENANTRY_PROXMOX_ENDPOINTS": site.endpoint if site.has_failover else None,
            "PROXMOX_VE_API_TOKEN": site.token,
            "PROXMOX_VE_USERNAME": site.username,
            "PROXMOX_VE_PASSWORD": site.password,
            # The plugin reads these too, and would prefer them to what the files say.
            "PROXMOX_VE_AUTH_TICKET": None,
            "PROXMOX_VE_CSRF_PREVENTION_TOKEN": None,
            "PROXMOX_VE_OTP": None,
            "PROXMOX_VE_INSECURE": None,
        }
        # It falls back on an older name for each. One that holds the site's own secret must stay.
        own = {secret.env for secret in (site.token, site.password) if secret}
        older = [name.replace("PROXMOX_", "PM_") for name in environment if name.startswith("PROXMOX_")]
        environment |= dict.fromkeys(name for name in older if name not in own)
        return Credentials(environment, site.ca_file, secret_part)

    def controllers(self, tenant: ProxmoxTenant) -> Controllers:
        def judge_log(workload: Workload, lines: Sequence[str]) -> Finding:
            return controller_logs.diagnose_log(tenant, workload, lines)

        releases = [(workloads.TENANT_NAMESPACE, name) for name in (workloads.CCM_ACCESS, workloads.CSI_NODE)]
        return Controllers(workloads.controller_workloads(tenant), releases, judge_log)

    def prerequisites(self, tenant: ProxmoxTenant) -> list[Prerequisite]:
        return setup.tenant_prerequisites(tenant)

    def setup_script(self, site: ProxmoxSettings) -> str:
        return setup.site_setup_script(site)

    def working_endpoint(self, site: ProxmoxSettings, environment: Mapping[str, str]) -> Mapping[str, str]:
        if not site.has_failover:
            return {}
        from tenantry.sites.proxmox.api import endpoints

        return {
            "PROXMOX_VE_ENDPOINT": endpoints.working_endpoint(site, environment.get("PROXMOX_VE_ENDPOINT"))
        }

    def observe(self, tenant: ProxmoxTenant, *, to_write: bool) -> Snapshot:
        from tenantry.sites.proxmox.api import snapshots

        return snapshots.observe(tenant, to_write=to_write)

    def plan(self, tenant: ProxmoxTenant, snapshot: Snapshot, context: PlanContext) -> ProxmoxPlan:
        return planning.plan(tenant, snapshot, context)

    def declare(self, plan: ProxmoxPlan, args: "SiteComponentsArgs") -> "SiteComponents":
        from tenantry.sites.proxmox.components.site import ProxmoxComponents

        return ProxmoxComponents(plan, args)

    def provider_resources(self) -> "Sequence[type[Resource]]":
        from tenantry.sites.proxmox import resources

        return [getattr(resources, name) for name in resources.__all__]

    def machines(self, tenant: ProxmoxTenant) -> Machines:
        from tenantry.sites.proxmox.api.client import Proxmox, login_for
        from tenantry.sites.proxmox.api.machines import ProxmoxMachines

        return ProxmoxMachines(Proxmox(login_for(tenant.site)), tenant.name)

    def machines_at(self, tenant: str, connection: Mapping[str, str]) -> Machines:
        from tenantry.sites.proxmox.api.machines import ProxmoxMachines
        from tenantry.sites.proxmox.resources.on_site import api_at

        return ProxmoxMachines(
            api_at(connection["endpoint"], connection["insecure"] == "True", tenant), tenant
        )

    def read_state(self, resources: Sequence[StoredResource]) -> SiteState:
        return state.read(resources)

    def record(self, tenant: ProxmoxTenant, *, to_write: bool) -> SiteRecord | None:
        from tenantry.sites.proxmox.api import snapshots

        return snapshots.record(tenant, to_write=to_write)

    def adoption(self, plan: ProxmoxPlan, snapshot: Snapshot, read_secret: SecretReader) -> Adoption:
        from tenantry.sites.proxmox.adoption import ProxmoxAdoption

        return ProxmoxAdoption(plan, snapshot, read_secret)

    def delete_record(self, tenant: ProxmoxTenant) -> None:
        from tenantry.sites.proxmox.api import leftovers

        leftovers.delete_pool(tenant)

    def wait_for_tasks(self, tenant: ProxmoxTenant, progress: Progress) -> None:
        from tenantry.sites.proxmox.api import leftovers

        leftovers.wait_for_tasks(tenant, progress)

    def state_repairs(
        self, tenant: ProxmoxTenant, plan: ProxmoxPlan | None, resources: Sequence[StoredResource]
    ) -> StateRepairs:
        from tenantry.sites.proxmox.api import snapshots

        return repairs_for(tenant, plan, resources, *snapshots.guests_and_online_hosts(tenant.site))

    def leftovers(self, tenant: ProxmoxTenant, plan: ProxmoxPlan | None) -> list[Leftover]:
        from tenantry.sites.proxmox.api import leftovers

        return leftovers.find(tenant, plan)

    def delete_leftover(self, tenant: ProxmoxTenant, leftover: Leftover, progress: Progress) -> None:
        from tenantry.sites.proxmox.api import leftovers

        leftovers.delete(tenant, leftover, progress)

    def kept_volumes(self, tenant: ProxmoxTenant, last: SiteRecord | None, *, delete: bool) -> list[str]:
        from tenantry.sites.proxmox.api import volumes

        return volumes.kept_volumes(tenant, last, delete=delete)

    def remedies(self, tenant: ProxmoxTenant, failure: str) -> list[str]:
        from tenantry.sites.proxmox.api import endpoints, rights

        return [
            *plugin_errors.remedies(failure),
            *endpoints.remedies(tenant.site, failure),
            *rights.explain(tenant, failure),
        ]

    def inventory(self, site: ProxmoxSettings) -> Inventory[ProxmoxSettings]:
        from tenantry.sites.proxmox.api import inventory

        return inventory.read(site)

    def diagnose(self, site: ProxmoxSettings, tenants: Sequence[ProxmoxTenant]) -> SiteReport[Diagnosis]:
        from tenantry.sites.proxmox.api import doctor

        return doctor.diagnose(site, tenants)

    def describe(self, site: ProxmoxSettings) -> SiteDescription:
        from tenantry.sites.proxmox.api import description

        return description.describe(site)

    def audit(self, site: ProxmoxSettings, tenants: Sequence[ProxmoxTenant]) -> SiteReport[Audit]:
        from tenantry.sites.proxmox.api import audit

        return audit.audit(site, tenants)


KIND = ProxmoxKind()
