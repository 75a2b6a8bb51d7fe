"""One tenant, with everything that the two files say about it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from fleet.document import Document
from fleet.errors import Fault
from fleet.fleet_file import FleetFile
from fleet.tenant_file import CONTROL_PLANE, ClusterSettings, Nodes, Pool, TenantFile

if TYPE_CHECKING:
    from fleet.sites import Site

S = TypeVar("S", bound="Site", covariant=True)


@dataclass(frozen=True)
class Tenant(Generic[S]):
    name: str
    spec: TenantFile
    document: Document
    site: S
    fleet: FleetFile
    fleet_document: Document
    # What it shares with another tenant's file. That stops a newcomer, but not a tenant that is live.
    clashes: tuple[Fault, ...] = ()
    # From a pull request. No address that its files give is dialled.
    is_unreviewed: bool = False

    @property
    def settings(self) -> ClusterSettings:
        merged = self.fleet.defaults.overridden_by(self.spec)
        return merged.model_copy(update={"patches": [*self.fleet.defaults.patches, *self.spec.patches]})

    @property
    def has_ccm(self) -> bool:
        return self.fleet.management is not None and self.settings.ccm is not False

    @property
    def has_csi(self) -> bool:
        return self.has_ccm and self.settings.csi is not False

    @property
    def pools(self) -> dict[str, Nodes]:
        """Every group of nodes: the control plane first, then by name."""
        return {CONTROL_PLANE: self.spec.control_plane, **dict(sorted(self.spec.pools.items()))}

    @property
    def virtual_pools(self) -> dict[str, Nodes]:
        static = self.static_pools
        return {name: pool for name, pool in self.pools.items() if name not in static}

    @property
    def static_pools(self) -> dict[str, Pool]:
        return {name: pool for name, pool in self.spec.pools.items() if pool.addresses is not None}

    @property
    def virtual_nodes(self) -> dict[str, str]:
        """The pool of each virtual node, by the node's name."""
        return {
            f"{self.name}-{name}-{number}": name
            for name, pool in self.virtual_pools.items()
            for number in range(1, pool.count + 1)
        }

    def total(self, field: str) -> int:
        """The cpu, memory or disk of all its VMs."""
        return sum(pool.count * int(getattr(pool, field)) for pool in self.virtual_pools.values())

    @property
    def control_plane_is_schedulable(self) -> bool:
        if self.spec.control_plane.schedulable is not None:
            return self.spec.control_plane.schedulable
        return not any(p.count if p.addresses is None else p.addresses for p in self.spec.pools.values())
