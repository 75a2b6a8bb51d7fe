"""What a CloudStack tenant consists of, once it is planned."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.tenant import Tenant
from tenantry.sites.cloudstack.plan import marks
from tenantry.sites.cloudstack.plan.marks import Record
from tenantry.sites.cloudstack.plan.snapshot import Forwarding, Rule
from tenantry.sites.cloudstack.settings import CloudStackSettings
from tenantry.sites.plans import SitePlan, describe_size

CloudStackTenant = Tenant[CloudStackSettings]

PLATFORM = "cloudstack"


@dataclass(frozen=True)
class LoadBalancerPlan:
    """A public address, with its balancer rules and its firewall."""

    # The key of its listener. Empty for the API's, which for a hosted tenant has only the Talos APIs.
    listener: str
    forwardings: tuple[Forwarding, ...]
    ingress: tuple[Rule, ...]


@dataclass(frozen=True, kw_only=True)
class CloudStackPlan(SitePlan):
    tenant: CloudStackTenant
    # Its fingerprints and serial are the recorded ones, until the run's resources supply theirs.
    record: Record
    # The project's, by `limits.TYPES`, and what this run needs while machines that leave are still there.
    limits: Mapping[str, int]
    peak: Mapping[str, int]
    # A hosted control plane's address is UNALLOCATED in these.
    egress: tuple[Rule, ...]
    # The API's comes first.
    load_balancers: tuple[LoadBalancerPlan, ...]
    # Empty without CSI.
    disk_offering_id: str
    # The names of the resources, other than VMs, whose objects the project lacks.
    missing: frozenset[str] = frozenset()

    @property
    def counted_sizes(self) -> list[Size]:
        return [*(each.size for each in self.cluster.machines), *self.headroom]

    @property
    def pools(self) -> list[str]:
        return sorted({each.pool for each in self.cluster.machines})

    @property
    def affinity_groups(self) -> list[str]:
        return [marks.affinity_group_name(self.tenant.name, pool) for pool in self.pools]

    @property
    def templates(self) -> dict[str, Schematic]:
        return {self.template_of(pool): Schematic.of_pool(self.tenant, pool) for pool in self.pools}

    def template_of(self, pool: str) -> str:
        return marks.template_name(self.tenant.settings.talos, Schematic.of_pool(self.tenant, pool))

    @property
    def site_settings(self) -> object:
        # What the run itself changes is left out, or the next run would raise the serial again.
        mark = replace(self.record.mark, ca="", current_ca="", serial=0, bootstrapped=False)
        return [
            replace(self.record, mark=mark).encode(),
            dict(self.limits),
            [*map(asdict, self.egress)],
            [*map(asdict, self.load_balancers)],
        ]

    def total(self, size: str) -> int:
        return sum(getattr(each, size) for each in self.counted_sizes)

    def describe_machine(self, node: str) -> str:
        size = next(each.size for each in self.cluster.machines if each.name == node)
        return f"{size.model}, with {describe_size(size)}"


def project_of(tenant: CloudStackTenant) -> str:
    """Returns the existing project that fleet.yaml gives the tenant. Empty if Tenantry makes one."""
    return tenant.site.grant(tenant.name).project or ""


def connection_of(tenant: CloudStackTenant) -> dict[str, str]:
    """Returns what the provider needs in order to find the tenant's project."""
    return {"kind": PLATFORM, "endpoint": tenant.site.endpoint, "project": project_of(tenant)}
