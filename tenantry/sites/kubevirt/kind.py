"""KubeVirt behind the site interface. Whatever needs a client or Pulumi is imported where it is used."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from tenantry.fleet.errors import InputError
from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.sites.adoption import Adoption, SecretReader
from tenantry.sites.cloud.plan.file_checks import id_claim
from tenantry.sites.cloud.plan.workloads import controller_workloads
from tenantry.sites.interface import Controllers, Credentials, Progress, SiteKind
from tenantry.sites.inventory import Inventory
from tenantry.sites.kubevirt import state
from tenantry.sites.kubevirt.adoption import KubeVirtAdoption
from tenantry.sites.kubevirt.diagnose import controller_logs, setup
from tenantry.sites.kubevirt.diagnose.inventory import inventory_of
from tenantry.sites.kubevirt.plan import file_checks, planning, workloads
from tenantry.sites.kubevirt.plan.model import KubeVirtPlan, KubeVirtTenant
from tenantry.sites.kubevirt.plan.snapshot import Snapshot
from tenantry.sites.kubevirt.scaffold import SCAFFOLD
from tenantry.sites.kubevirt.settings import KUBECONFIG_VARIABLE, KubeVirtSettings
from tenantry.sites.machines import Machines
from tenantry.sites.plans import Claim, PlanContext
from tenantry.sites.reports import Audit, Diagnosis, Leftover, SiteDescription, SiteRecord, SiteReport
from tenantry.sites.state import SiteState, StateRepairs, StoredResource

if TYPE_CHECKING:
    from tenantry.components.site import SiteComponents, SiteComponentsArgs
    from tenantry.provider.resource import Resource
    from tenantry.sites.kubevirt.api.client import HostCluster

# A kubeconfig's path depends on where the fleet is checked out.
_NOT_INPUTS = ("tenants", "limits", "kubeconfig")


class KubeVirtKind(SiteKind[KubeVirtSettings, Snapshot, KubeVirtPlan]):
    settings_model = KubeVirtSettings
    resource_types = state.RESOURCE_TYPES
    transient_codes = frozenset({"namespace-deleted"})
    # KubeVirt's admission pods restart when it is upgraded, and two writes may meet at a quota.
    transient_failures = (r'failed calling webhook "[^"]*kubevirt\.io"', "the object has been modified")
    no_room_failures = ("ErrorUnschedulable",)
    scaffold = SCAFFOLD

    def check_tenant(self, tenant: KubeVirtTenant) -> Iterator[Finding]:
        return file_checks.check_tenant(tenant)

    def check_site(self, site: KubeVirtSettings, fleet: FleetFile) -> Iterator[Finding]:
        return file_checks.check_site(site)

    def claims(self, tenant: KubeVirtTenant) -> list[Claim]:
        return [id_claim(tenant)]

    def tenants_named(self, site: KubeVirtSettings) -> Iterator[tuple[Location, str]]:
        yield from ((("tenants", name), name) for name in site.tenants)

    def inputs(self, tenant: KubeVirtTenant) -> object:
        shared = {name: value for name, value in tenant.site if name not in _NOT_INPUTS}
        return shared, tenant.site.grant(tenant.name)

    def quota(self, tenant: KubeVirtTenant) -> Quota:
        return tenant.site.quota_of(tenant.name)

    def credentials(self, site: KubeVirtSettings) -> Credentials:
        # A file is passed by its path, since it may name others beside it.
        file = site.kubeconfig.file
        return Credentials(
            {KUBECONFIG_VARIABLE: str(file.absolute()) if file else site.kubeconfig},
            files=[file] if file else [],
            secrets_in_files=partial(_login_secrets, site),
        )

    def controllers(self, tenant: KubeVirtTenant) -> Controllers:
        judge_log = partial(controller_logs.diagnose_log, tenant)
        drivers = workloads.drivers_of(tenant)
        return Controllers(controller_workloads(tenant, drivers), drivers.tenant_releases, judge_log)

    def prerequisites(self, tenant: KubeVirtTenant) -> list[Prerequisite]:
        return setup.tenant_prerequisites(tenant)

    def setup_script(self, site: KubeVirtSettings) -> str:
        return setup.site_setup_script()

    def observe(self, tenant: KubeVirtTenant, *, to_write: bool) -> Snapshot:
        from tenantry.sites.kubevirt.api import snapshots

        return snapshots.observe(tenant, to_write=to_write)

    def plan(self, tenant: KubeVirtTenant, snapshot: Snapshot, context: PlanContext) -> KubeVirtPlan:
        return planning.plan(tenant, snapshot, context)

    def declare(self, plan: KubeVirtPlan, args: "SiteComponentsArgs") -> "SiteComponents":
        from tenantry.sites.kubevirt.components.site import KubeVirtComponents

        return KubeVirtComponents(plan, args)

    def provider_resources(self) -> "Sequence[type[Resource]]":
        from tenantry.sites.kubevirt.resources.namespace import Namespace
        from tenantry.sites.kubevirt.resources.power import Power

        return [Namespace, Power]

    def machines(self, tenant: KubeVirtTenant) -> Machines:
        from tenantry.sites.kubevirt.api.machines import KubeVirtMachines

        return KubeVirtMachines(partial(_connect, tenant.site), tenant.name)

    def machines_at(self, tenant: str, connection: Mapping[str, str]) -> Machines:
        from tenantry.sites.kubevirt.api.client import connect_in_provider
        from tenantry.sites.kubevirt.api.machines import KubeVirtMachines

        return KubeVirtMachines(connect_in_provider, tenant)

    def read_state(self, resources: Sequence[StoredResource]) -> SiteState:
        return state.read(resources)

    def record(self, tenant: KubeVirtTenant, *, to_write: bool) -> SiteRecord | None:
        from tenantry.sites.kubevirt.api import snapshots

        return snapshots.record(tenant, to_write=to_write)

    def adoption(self, plan: KubeVirtPlan, snapshot: Snapshot, read_secret: SecretReader) -> Adoption:
        return KubeVirtAdoption(plan, snapshot, read_secret)

    def delete_record(self, tenant: KubeVirtTenant) -> None:
        from tenantry.sites.kubevirt.api import namespaces

        with _connect(tenant.site) as api:
            namespaces.delete_unused(api, tenant.name)

    def wait_for_tasks(self, tenant: KubeVirtTenant, progress: Progress) -> None:
        from tenantry.sites.kubevirt.api import namespaces

        with _connect(tenant.site) as api:
            namespaces.await_deletion(api, tenant.name, progress)

    def state_repairs(
        self, tenant: KubeVirtTenant, plan: KubeVirtPlan | None, resources: Sequence[StoredResource]
    ) -> StateRepairs:
        from tenantry.sites.kubevirt.api import leftovers

        with _connect(tenant.site) as api:
            return leftovers.repairs(api, tenant.name, resources)

    def leftovers(self, tenant: KubeVirtTenant, plan: KubeVirtPlan | None) -> list[Leftover]:
        from tenantry.sites.kubevirt.api import leftovers

        if plan is None:  # The namespace's own resource has deleted them.
            return []
        with _connect(tenant.site) as api:
            return leftovers.find(api, plan)

    def delete_leftover(self, tenant: KubeVirtTenant, leftover: Leftover, progress: Progress) -> None:
        from tenantry.sites.kubevirt.api import leftovers

        with _connect(tenant.site) as api:
            leftovers.delete(api, tenant.name, leftover, progress)

    def kept_volumes(self, tenant: KubeVirtTenant, last: SiteRecord | None, *, delete: bool) -> list[str]:
        from tenantry.sites.kubevirt.api import namespaces

        with _connect(tenant.site) as api:
            return namespaces.kept_volumes(api, tenant.name, delete=delete)

    def remedies(self, tenant: KubeVirtTenant, failure: str) -> list[str]:
        from tenantry.sites.kubevirt.api import reports

        return reports.remedies(tenant, failure)

    def inventory(self, site: KubeVirtSettings) -> Inventory[KubeVirtSettings]:
        from tenantry.sites.kubevirt.api import snapshots

        with _connect(site) as api:
            return inventory_of(snapshots.read_all(api))

    def tenant_inventory(self, tenant: KubeVirtTenant) -> Inventory[KubeVirtSettings]:
        from tenantry.sites.kubevirt.api import snapshots

        with _connect(tenant.site) as api:
            return inventory_of({tenant.name: snapshots.read_contents(api, tenant.name)})

    def diagnose(self, site: KubeVirtSettings, tenants: Sequence[KubeVirtTenant]) -> SiteReport[Diagnosis]:
        from tenantry.sites.kubevirt.api import reports

        return reports.diagnose(site, tenants)

    def describe(self, site: KubeVirtSettings) -> SiteDescription:
        from tenantry.sites.kubevirt.api import reports

        return reports.describe(site)

    def audit(self, site: KubeVirtSettings, tenants: Sequence[KubeVirtTenant]) -> SiteReport[Audit]:
        from tenantry.sites.kubevirt.api import reports

        return reports.audit(site, tenants)


def _connect(site: KubeVirtSettings) -> "HostCluster":
    from tenantry.sites.kubevirt.api.client import connect

    return connect(site)


def _login_secrets(site: KubeVirtSettings) -> dict[str, str]:
    from tenantry.clients.kubernetes.client import login_secrets
    from tenantry.sites.kubevirt.api.client import site_kubeconfig

    with suppress(InputError):
        return dict.fromkeys(login_secrets(site_kubeconfig(site.kubeconfig)), "")
    return {}


KIND = KubeVirtKind()
