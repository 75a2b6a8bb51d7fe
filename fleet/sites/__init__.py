"""The kinds of site.

A kind is three modules of the same name, found by that name, so adding one edits no other:

    fleet.sites.KIND        SITE, its model in fleet.yaml, which also checks and plans
    clients.sites.KIND      reads the live site
    components.sites.KIND   declares its machines and cloud controllers
"""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from fleet.cluster import ClusterPlan
from fleet.document import Location
from fleet.readiness import Controller
from fleet.tenant import Tenant
from fleet.tenant_file import Quota
from fleet.values import Model, SecretRef

Objection = tuple[Location, str]


@dataclass(frozen=True)
class Claim:
    """A stretch of something that two tenants cannot share. A plain name is a stretch of length one."""

    space: str
    description: str
    field: Location
    first: int = 0
    last: int = 0


@dataclass(frozen=True)
class SitePlan:
    """All that the rest of the program knows of a plan. Each kind adds what its components need."""

    cluster: ClusterPlan
    warnings: tuple[str, ...]


class Site(Model, ABC):
    kind: str

    @abstractmethod
    def environment(self) -> dict[str, str | SecretRef | None]:
        """What Pulumi's plugins need to reach this site. None marks a variable that must be unset."""

    @abstractmethod
    def trusted_ca(self) -> Path | None:
        """A certificate authority to trust beside the system's."""

    @abstractmethod
    def quota_for(self, tenant: str) -> Quota:
        """The operator's cap."""

    @abstractmethod
    def objections(self, tenant: Tenant[Self]) -> Iterator[Objection]:
        """Why this site cannot hold the tenant, as far as the files show."""

    @abstractmethod
    def claims(self, tenant: Tenant[Self]) -> Iterator[Claim]:
        """What the tenant must have to itself."""

    @abstractmethod
    def plan(self, tenant: Tenant[Self], snapshot: Any) -> SitePlan:
        """Decide everything, from the snapshot that clients.sites.KIND took."""

    @abstractmethod
    def workloads(self, tenant: Tenant[Self]) -> list[Controller]:
        """What must be running for the tenant to count as ready."""

    @abstractmethod
    def setup_script(self) -> str:
        """What the site's administrator runs once."""


def kinds() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def module_for(layer: str, kind: str) -> ModuleType:
    return importlib.import_module(f"{layer}.sites.{kind}")
