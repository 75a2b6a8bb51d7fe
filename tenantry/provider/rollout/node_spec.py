"""Describes one node to the rollout. Users' state holds these fields, so their names stay."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import Field, SecretStr

from tenantry.clients.talos.node import Member
from tenantry.fleet.plan import secret_patches
from tenantry.fleet.plan.cluster import ClusterPlan, LeavingMachine, Machine, Size
from tenantry.fleet.plan.machine_config import installer, manifest_settings, patches, schematic_of
from tenantry.fleet.route import Route
from tenantry.provider.resource import Part


class NodeSpec(Part):
    address: str
    identity: str
    control_plane: bool
    platform: str
    kubernetes: str
    talos: str
    schematic: str
    installer: str
    under_ccm: bool
    pool: str
    max_unavailable: int
    # A static machine has an empty handle and a zero size.
    # Pulumi would drop a None, which then shows as a change.
    handle: str
    size: Size
    taints: list[dict[str, str]]
    # They hold references to secrets, and never a value.
    patches: list[str]
    # A worker's labels `node-role.kubernetes.io/ROLE`, which the rollout sets through the Kubernetes API.
    roles: dict[str, str] = Field(default_factory=dict, exclude_if=lambda value: not value)
    # What the site says of a leaving machine: see LeavingMachine. They are stored only when they are
    # unusual, so that a state without them shows no change.
    is_reachable: bool = Field(default=True, exclude_if=lambda value: value)
    holds_volumes: bool = Field(default=False, exclude_if=lambda value: not value)
    # As in Machine. They too are stored only where they are used.
    private_address: str = Field(default="", exclude_if=lambda value: not value)
    boots_configured: bool = Field(default=False, exclude_if=lambda value: not value)
    is_behind_nat: bool = Field(default=False, exclude_if=lambda value: not value)
    talos_port: int = Field(default=0, exclude_if=lambda value: not value)

    @property
    def route(self) -> Route:
        return Route(self.address, self.private_address if self.is_behind_nat else "", self.talos_port)

    @property
    def inner_address(self) -> str:
        """Returns its Node's IP, which is also its address as a member of etcd."""
        return self.private_address or self.address

    @property
    def software(self) -> tuple[str, str, str]:
        """Returns what only an upgrade can change."""
        return self.talos, self.schematic, self.kubernetes

    @property
    def manifests(self) -> list[object]:
        """Returns what shapes the bootstrap manifests, which only the control plane has."""
        return manifest_settings(self.patches) if self.control_plane else []

    def is_same_machine(self, other: "NodeSpec") -> bool:
        return (self.identity, self.route, self.handle) == (other.identity, other.route, other.handle)

    def is_member(self, name: str, member: Member) -> bool:
        """Says whether a member of etcd is that of the node with this name, or of its predecessor.

        A cloud's machine may have another address than its predecessor had, so there the name counts too.
        """
        return self.inner_address in member.addresses or (self.boots_configured and member.name == name)

    def with_revisions(self, revisions: Mapping[str, int]) -> Self:
        """Returns the spec with a mark on the reference of each secret that has changed."""
        return self.model_copy(update={"patches": secret_patches.with_revisions(self.patches, revisions)})

    def with_secrets(self, values: Mapping[str, SecretStr]) -> Self:
        """Returns the spec from which a config is made. It must never be stored or shown."""
        plain = {name: each.get_secret_value() for name, each in values.items()}
        return self.model_copy(update={"patches": secret_patches.with_values(self.patches, plain)})

    @classmethod
    def of(cls, cluster: ClusterPlan, machine: Machine) -> Self:
        settings, pool = cluster.tenant.settings, cluster.tenant.pools[machine.pool]
        return cls(
            address=str(machine.address),
            private_address=machine.private_name,
            boots_configured=machine.boots_configured,
            is_behind_nat=machine.is_behind_nat,
            talos_port=machine.talos_port,
            identity=machine.identity,
            control_plane=machine.is_control_plane,
            platform=machine.platform,
            kubernetes=str(settings.kubernetes),
            talos=str(settings.talos),
            schematic=schematic_of(cluster, machine).id,
            installer=installer(cluster, machine),
            pool=machine.pool,
            max_unavailable=getattr(pool, "max_unavailable", 1),
            handle=machine.handle,
            size=machine.size,
            under_ccm=machine.under_ccm,
            taints=[taint.model_dump() for taint in pool.taints],
            patches=patches(cluster, machine),
            roles={} if machine.is_control_plane else pool.roles,
        )

    @classmethod
    def of_leaving(cls, cluster: ClusterPlan, leaving: LeavingMachine) -> Self:
        """Describes a machine well enough to remove it. Its pool may be gone from the tenant's file."""
        settings, machine = cluster.tenant.settings, leaving.machine
        return cls(
            address=str(machine.address),
            private_address=machine.private_name,
            boots_configured=machine.boots_configured,
            is_behind_nat=machine.is_behind_nat,
            talos_port=machine.talos_port,
            identity=machine.identity,
            control_plane=machine.is_control_plane,
            platform=machine.platform,
            kubernetes=str(settings.kubernetes),
            talos=str(settings.talos),
            schematic="",
            installer="",
            pool=machine.pool,
            max_unavailable=1,
            handle=machine.handle,
            size=machine.size,
            under_ccm=machine.under_ccm,
            taints=[],
            patches=[],
            is_reachable=leaving.is_reachable,
            holds_volumes=leaving.holds_volumes,
        )


def route_in(stored: Mapping[str, Any]) -> Route:
    """Returns the route of a spec as the state holds it."""
    private_address = stored["private_address"] if stored.get("is_behind_nat") else ""
    return Route(stored["address"], private_address, int(stored.get("talos_port", 0)))


def manifests_differ(before: Iterable[NodeSpec], after: Iterable[NodeSpec]) -> bool:
    """Says whether two clusters have other bootstrap manifests. They need have no node in common."""
    old, new = ([each.manifests for each in specs if each.control_plane][:1] for specs in (before, after))
    return bool(old) and old != new
