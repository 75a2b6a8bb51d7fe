"""The kinds of site.

A kind is three modules of the same name, found by that name, so adding one edits no other:

    fleet.sites.KIND        SITE, its model in fleet.yaml, which also checks and plans
    clients.sites.KIND      reads the live site
    components.sites.KIND   declares its machines and cloud controllers
"""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from tenantry.fleet.document import Location
from tenantry.fleet.findings import Finding
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.fleet.schema.values import Model, SecretRef, Whole
from tenantry.fleet.tenant import Tenant

Objection = tuple[Location, str]

# How the runner hands `Earlier.hosts` to the program.
PLACEMENT_VARIABLE = "TENANTRY_PLACEMENT"
ROTATE_VARIABLE = "TENANTRY_ROTATE"
# The space of the nodes' addresses. One runner and one management cluster must reach every site.
ADDRESSES = "addresses"


@dataclass(frozen=True)
class Claim:
    """A stretch of something that two tenants cannot share. A plain name is a stretch of length one."""

    space: str
    description: str
    field: Location
    first: int = 0
    last: int = 0
    remedy: str = "change one"
    # Claims of one group may overlap.
    group: str | None = None


@dataclass(frozen=True)
class HostUse:
    host: str
    cpus: int
    memory: int
    most_cpus: int
    most_memory: int


@dataclass(frozen=True)
class SitePlan:
    """All that the rest of the program knows of a plan. Each kind adds what its components need."""

    cluster: ClusterPlan
    warnings: tuple[Finding, ...]
    is_new: bool
    # The host of each node that is yet to be made.
    new_hosts: Mapping[str, str]
    # Once they are made.
    host_use: tuple[HostUse, ...]


@dataclass(frozen=True)
class PlanContext:
    """What the same run has decided already, but may not have written to the site yet."""

    # Of other tenants on the site.
    plans: Sequence[SitePlan] = ()
    # The `new_hosts` of this tenant's own plan.
    hosts: Mapping[str, str] = field(default_factory=dict)
    # The controllers get new credentials.
    rotates: bool = False


class Limits(Model):
    """How much may be under way on a site at once, in all stacks together."""

    disk_work: Annotated[Whole, Field(ge=1, le=1000)] = 8
    access_writes: Annotated[Whole, Field(ge=1, le=1000)] = 2


class Site(Model, ABC):
    kind: str
    limits: Limits = Field(default_factory=Limits)

    # The keys that say where its secrets are, and where they are sent. A pull request cannot change these.
    connection_keys: ClassVar[tuple[str, ...]] = ("kind",)

    has_controllers: ClassVar[bool] = False

    @abstractmethod
    def inputs_of(self, tenant: Tenant[Self]) -> object:
        """The part of its settings that bears on the tenant's resources."""

    @abstractmethod
    def environment(self) -> dict[str, str | SecretRef | None]:
        """What Pulumi's plugins need to reach this site. None marks a variable that must be unset."""

    def secret_part(self, credential: str) -> str:
        """What must not be found anywhere, even by itself."""
        return credential

    @abstractmethod
    def trusted_ca(self) -> Path | None:
        """A certificate authority to trust beside the system's."""

    @abstractmethod
    def quota_for(self, tenant: str) -> Quota:
        """The operator's cap."""

    @abstractmethod
    def has_grant_for(self, tenant: str) -> bool: ...

    @abstractmethod
    def tenants_named(self) -> Iterator[tuple[Location, str]]:
        """Each place in the site's settings that names a tenant."""

    @abstractmethod
    def own_objections(self, fleet: FleetFile) -> Iterator[Objection]:
        """What does not fit between the site and the rest of fleet.yaml."""

    @abstractmethod
    def objections(self, tenant: Tenant[Self]) -> Iterator[Objection]:
        """Why this site cannot hold the tenant, as far as the files show."""

    @abstractmethod
    def claims(self, tenant: Tenant[Self]) -> Iterator[Claim]:
        """What the tenant must have to itself."""

    @abstractmethod
    def plan(self, tenant: Tenant[Self], snapshot: Any, earlier: PlanContext) -> SitePlan:
        """Decide everything, from the snapshot that clients.sites.KIND took."""

    @abstractmethod
    def drift(self, tenant: Tenant[Self], inventory: Any) -> list[str]:
        """What was changed by hand, for a tenant that the inventory has."""

    def surroundings(self, tenant: Tenant[Self], inventory: Any) -> str:
        """What its plan takes from other tenants. When this changes, it is applied again."""
        return ""

    @abstractmethod
    def workloads(self, tenant: Tenant[Self]) -> list[Workload]:
        """What must be running for the tenant to count as ready."""

    def releases_inside(self, tenant: Tenant[Self]) -> list[tuple[str, str]]:
        """The namespace and name of each Helm release that it installs in the tenant's cluster."""
        return []

    @abstractmethod
    def read_log(self, tenant: Tenant[Self], controller: Workload, lines: Sequence[str]) -> Finding:
        """Whether a controller's log shows that it is cut off."""

    @abstractmethod
    def prerequisites(self, tenant: Tenant[Self]) -> list[Prerequisite]:
        """What the operator must provide before the tenant's first run."""

    @abstractmethod
    def setup_script(self) -> str:
        """What the site's administrator runs once."""


@cache
def kinds() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.ispkg]


def model_of(kind: str) -> type[Site]:
    model: type[Site] = module_for("fleet", kind).SITE
    return model


def module_for(layer: str, kind: str) -> ModuleType:
    static = {"fleet": ".kind", "clients": ".client", "components": ".components"}
    proxmox = {"fleet": "", "clients": ".api", "components": ".components", "provider": ".resources"}
    return importlib.import_module(f"tenantry.sites.{kind}{(static if kind == 'static' else proxmox)[layer]}")
