"""The answers that a Proxmox site gives to the questions asked of every site."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from tenantry.fleet.document import Location
from tenantry.fleet.findings import Finding
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.fleet.schema.values import SecretRef
from tenantry.fleet.tenant import Tenant
from tenantry.sites.interface import Claim, Objection, PlanContext
from tenantry.sites.proxmox.diagnose import controller_logs, drift, setup
from tenantry.sites.proxmox.diagnose.drift import ProxmoxInventory
from tenantry.sites.proxmox.plan import file_checks, planning, workloads
from tenantry.sites.proxmox.plan.network import firewall
from tenantry.sites.proxmox.plan.snapshot import Snapshot
from tenantry.sites.proxmox.settings import ProxmoxSettings

# A path depends on where the fleet is checked out.
_NOT_INPUTS = ("tenants", "limits", "token", "username", "password", "ca_file")


class ProxmoxSite(ProxmoxSettings):
    has_controllers = True
    connection_keys = (
        "kind",
        "endpoint",
        "token",
        "username",
        "password",
        "caFile",
        "insecure",
        "imageFactory",
    )

    def inputs_of(self, tenant: Tenant[Self]) -> object:
        """Other tenants' grants count only as far as the rules name them."""
        shared = {name: value for name, value in self if name not in _NOT_INPUTS}
        closed = firewall.out_of_bounds(self) if firewall.is_wanted(tenant) else ()
        return shared, self.grant(tenant.name), closed

    def environment(self) -> dict[str, str | SecretRef | None]:
        return {
            "PROXMOX_VE_ENDPOINT": self.endpoint,
            "PROXMOX_VE_API_TOKEN": self.token,
            "PROXMOX_VE_USERNAME": self.username,
            "PROXMOX_VE_PASSWORD": self.password,
            # The plugin reads these too, and would prefer them to what the files say.
            "PROXMOX_VE_AUTH_TICKET": None,
            "PROXMOX_VE_CSRF_PREVENTION_TOKEN": None,
            "PROXMOX_VE_OTP": None,
            "PROXMOX_VE_INSECURE": None,
        }

    def secret_part(self, credential: str) -> str:
        return credential.rpartition("=")[2] if self.token else credential

    def trusted_ca(self) -> Path | None:
        return self.ca_file

    def quota_for(self, tenant: str) -> Quota:
        return self.quota.overridden_by(self.grant(tenant).quota)

    def has_grant_for(self, tenant: str) -> bool:
        return tenant in self.tenants or tenant == self.firewall.management_tenant

    def tenants_named(self) -> Iterator[tuple[Location, str]]:
        yield from ((("tenants", name), name) for name in self.tenants)
        if self.firewall.management_tenant:
            yield ("firewall", "managementTenant"), self.firewall.management_tenant

    def own_objections(self, fleet: FleetFile) -> Iterator[Objection]:
        return file_checks.site_objections(self, fleet)

    def objections(self, tenant: Tenant[Self]) -> Iterator[Objection]:
        return file_checks.tenant_objections(tenant)

    def claims(self, tenant: Tenant[Self]) -> Iterator[Claim]:
        return file_checks.claims(tenant)

    def plan(self, tenant: Tenant[Self], snapshot: Snapshot, earlier: PlanContext) -> planning.ProxmoxPlan:
        return planning.plan(tenant, snapshot, earlier)

    def drift(self, tenant: Tenant[Self], inventory: ProxmoxInventory) -> list[str]:
        return list(drift.of(tenant, inventory))

    def surroundings(self, tenant: Tenant[Self], inventory: ProxmoxInventory) -> str:
        return drift.surroundings(tenant, inventory)

    def workloads(self, tenant: Tenant[Self]) -> list[Workload]:
        return workloads.of(tenant)

    def releases_inside(self, tenant: Tenant[Self]) -> list[tuple[str, str]]:
        return [(workloads.TENANT_NAMESPACE, name) for name in (workloads.CCM_ACCESS, workloads.CSI_NODE)]

    def read_log(self, tenant: Tenant[Self], controller: Workload, lines: Sequence[str]) -> Finding:
        return controller_logs.read(tenant, controller, lines)

    def prerequisites(self, tenant: Tenant[Self]) -> list[Prerequisite]:
        return setup.for_a_tenant(tenant)

    def setup_script(self) -> str:
        return setup.for_the_site(self)
