"""The plan of a KubeVirt tenant."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from tenantry.fleet.plan.cluster import Machine
from tenantry.fleet.tenant import Tenant
from tenantry.sites.kubevirt.plan.objects import Json, Kind, name_in
from tenantry.sites.kubevirt.plan.record import Record
from tenantry.sites.kubevirt.settings import KubeVirtSettings
from tenantry.sites.plans import SitePlan

KubeVirtTenant = Tenant[KubeVirtSettings]


@dataclass(frozen=True)
class VmPlan:
    machine: Machine
    # The VM as it is, if it stays. Otherwise this run makes it.
    live: Json | None = field(repr=False)
    # Whether one of its name exists that was never started, or has left the cluster.
    has_predecessor: bool = False

    @property
    def name(self) -> str:
        return self.machine.name

    @property
    def needed_address(self) -> IPv4Address | None:
        """The address that its Service must have, since its Talos certificate covers no other."""
        return self.machine.address if self.live else None


@dataclass(frozen=True, kw_only=True)
class KubeVirtPlan(SitePlan):
    tenant: KubeVirtTenant
    record: Record
    vms: tuple[VmPlan, ...]
    # The quota, and the NetworkPolicy that needs no address.
    boundary: tuple[Json, ...]
    # Each controller's ServiceAccount, Role, RoleBinding and token, by its role.
    access: Mapping[str, tuple[Json, ...]]
    # The kind and name of every object that the run declares.
    names: frozenset[tuple[Kind, str]]
    # The host cluster's API, as the controllers dial it.
    server: str
    host_identity: str
    # As in `Contents`.
    has_record: bool
    is_bound: bool

    @property
    def site_settings(self) -> object:
        mark = {key: value for key, value in self.record.steady_labels().items() if not key.endswith("ca")}
        access = sorted(name_in(each) for group in self.access.values() for each in group)
        return [mark, list(self.boundary), access, self.tenant.site.talos_service.model_dump_json()]
