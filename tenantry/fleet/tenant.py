"""One tenant, with everything that the two files say about it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, Generic, Self, TypeVar, cast

from tenantry.fleet.document import Document
from tenantry.fleet.errors import InputError
from tenantry.fleet.findings import Finding
from tenantry.fleet.scaling.current import CurrentNodes
from tenantry.fleet.scaling.record import NodeRecord, PoolNodes
from tenantry.fleet.schema.autoscaler import Autoscaler
from tenantry.fleet.schema.dns import API_LABEL, DnsZone
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.hosting import Hosting
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import (
    CONTROL_PLANE,
    GUEST_AGENT,
    ClusterSettings,
    Nodes,
    Pool,
    TenantFile,
)

S = TypeVar("S", bound=SiteSettings, covariant=True)
T = TypeVar("T")


def cached_per_tenant(function: Callable[["Tenant[Any]"], T]) -> Callable[["Tenant[Any]"], T]:
    """Caches a result that depends only on the text of a tenant's two files, wherever they were read."""

    @wraps(function)
    def cached(tenant: "Tenant[Any]") -> T:
        if function not in tenant.cache:
            tenant.cache[function] = function(tenant)
        return cast(T, tenant.cache[function])

    return cached


@dataclass(frozen=True)
class Tenant(Generic[S]):
    name: str
    spec: TenantFile
    document: Document
    site: S
    fleet: FleetFile
    fleet_document: Document
    # What another tenant's file claims too. A clash blocks a new tenant, but not one that is live.
    clashes: tuple[Finding, ...] = ()
    # True if the files come from a pull request. No address that they give is dialled then.
    is_unreviewed: bool = False
    # Shared with later readings of the same two files.
    cache: dict[object, object] = field(default_factory=dict, compare=False, repr=False)
    # Its own SOPS file, still encrypted.
    secrets_document: Document | None = None
    # By scaled pool. None until a site has shown the tenant, and then each such pool has its `min`.
    current_nodes: Mapping[str, CurrentNodes] | None = None

    @cached_property
    @cached_per_tenant
    def settings(self) -> ClusterSettings:
        """The fleet's defaults, overridden by the tenant's file. The fields in `combined` add up."""
        defaults, own = self.fleet.defaults, self.spec
        people = {
            "admins": [*defaults.access.admins, *own.access.admins],
            "viewers": [*defaults.access.viewers, *own.access.viewers],
        }
        combined = {
            "patches": [*defaults.patches, *own.patches],
            "add_ons": defaults.add_ons | own.add_ons,
            "registries": defaults.registries | own.registries,
            "tags": defaults.tags | own.tags,
            "access": defaults.access.overridden_by(own.access).model_copy(update=people),
        }
        # Where the site has no load balancers, listeners bring MetalLB unless the tenant's file refuses it.
        if own.listeners and not self.site.has_load_balancers:
            defaults = defaults.model_copy(update={"load_balancer": True})
        return defaults.overridden_by(own).model_copy(update=combined)

    @property
    def endpoint_names(self) -> list[str]:
        """The names under which the API is reached, beside its address. Kubeconfigs use the first."""
        return [*self.spec.endpoint_names, *(self.dns_name(API_LABEL, zone) for zone in self.dns_zones)]

    @property
    def dns_zones(self) -> dict[str, DnsZone]:
        return {name: zone for name, zone in self.fleet.dns_zones.items() if zone.covers(self.name)}

    def dns_name(self, label: str, zone: str) -> str:
        return f"{label}.{self.name}.{zone}"

    @property
    def has_ccm(self) -> bool:
        return (
            self.site.has_controllers and self.fleet.management is not None and self.settings.ccm is not False
        )

    @property
    def has_csi(self) -> bool:
        return self.has_ccm and self.settings.csi is not False and self.site.offers_csi(self.name)

    @property
    def autoscaler(self) -> Autoscaler | None:
        """The operator's settings for its cluster-autoscaler, if it has one."""
        management = self.fleet.management
        return management.autoscaler if management and self.has_ccm and self.scaled_pools else None

    @property
    def is_hosted(self) -> bool:
        """Whether its control plane is pods in the management cluster, and not machines."""
        asked = self.spec.control_plane.hosted
        return self.site.is_hosted_by_default if asked is None else asked

    @property
    def is_host(self) -> bool:
        """Whether fleet.yaml names it as the cluster in which control planes are hosted."""
        hosting = self.fleet.hosting
        return hosting is not None and self.name in (hosting.management_tenant, self.site.management_tenant)

    @property
    def hosting(self) -> Hosting:
        """The operator's settings for a hosted control plane. The file checks refuse one without them."""
        hosting = self.fleet.hosting
        if hosting is None:
            raise InputError(f"{self.name} is hosted, but fleet.yaml has no `management.hosting`. Add it.")
        return hosting

    @cached_property
    def pools(self) -> dict[str, Nodes]:
        """Every group of nodes: the control plane first, unless it is hosted, and then by name."""
        control_plane = {} if self.is_hosted else {CONTROL_PLANE: self.spec.control_plane}
        return {**control_plane, **dict(sorted(self.spec.pools.items()))}

    @cached_property
    def virtual_pools(self) -> dict[str, Nodes]:
        static = self.static_pools
        return {name: pool for name, pool in self.pools.items() if name not in static}

    @property
    def static_pools(self) -> dict[str, Nodes]:
        return {name: pool for name, pool in self.pools.items() if pool.addresses is not None}

    @cached_property
    def scaled_pools(self) -> dict[str, Pool]:
        """The pools with `min` and `max`. Their `count` is their `min`."""
        return {name: pool for name, pool in sorted(self.spec.pools.items()) if pool.max is not None}

    @cached_property
    def virtual_nodes(self) -> dict[str, str]:
        """The pool of each virtual node, by the node's name."""
        retired = set(self.spec.retired)
        current = {
            name: each for name, each in (self.current_nodes or {}).items() if name in self.scaled_pools
        }
        return {
            node: name
            for name, pool in self.virtual_pools.items()
            for node in current.get(name, CurrentNodes()).wanted(
                self.name, name, pool.count, pool.most, retired
            )
        }

    def with_nodes(self, record: NodeRecord, machines: Collection[str]) -> Self:
        """Returns the tenant with what its node record asks for, and the machines that its site has."""
        current = {
            name: CurrentNodes.of(
                self.name, name, record.pools.get(name, PoolNodes()), machines, self.spec.retired
            )
            for name in self.scaled_pools
        }
        return replace(self, current_nodes=current)

    def at_its_largest(self) -> Self:
        """Returns the tenant with each scaled pool at its `max`."""
        current = {name: CurrentNodes(size=pool.most) for name, pool in self.scaled_pools.items()}
        return replace(self, current_nodes=current) if current else self

    def pool_of(self, node: str) -> str:
        """Returns a node's pool from the node's name, so that it also works for a node that has left."""
        return node.removeprefix(f"{self.name}-").rpartition("-")[0]

    def extensions_of(self, pool: str) -> set[str]:
        """Returns the cluster's extensions and the pool's own.

        A machine without the guest agent's port would never end its boot. So where a tenant has VMs, a static
        pool gets the agent only by asking for it.
        """
        shared = set(self.settings.extensions)
        if pool in self.static_pools and self.virtual_pools:
            shared.discard(GUEST_AGENT)
        return shared | set(self.pools[pool].extensions)

    def total(self, size: str) -> int:
        """Returns the sum of `cpu`, `memory` or `disk` over the tenant's VMs, as a quota counts it."""
        return sum(pool.most * pool.per_node(size) for pool in self.virtual_pools.values())

    @property
    def control_plane_is_schedulable(self) -> bool:
        if self.is_hosted:
            return False
        if self.spec.control_plane.schedulable is not None:
            return self.spec.control_plane.schedulable
        return not any(p.count if p.addresses is None else p.addresses for p in self.spec.pools.values())
