"""Holds the whole state of the simulated cloud: its projects, its stock and its public addresses."""

from copy import deepcopy
from dataclasses import dataclass
from ipaddress import IPv4Network

from tenantry.sandbox.faults import Faults
from tenantry.sandbox.sites.hetzner.model.actions import Actions
from tenantry.sandbox.sites.hetzner.model.catalogue import Location, ServerType
from tenantry.sandbox.sites.hetzner.model.errors import ApiError
from tenantry.sandbox.sites.hetzner.model.project import Limits, Project
from tenantry.sandbox.sites.hetzner.model.resources import Image

# Real ids do not fit in 32 bits either.
_FIRST_ID = 5_000_000_000
_SYSTEM_IMAGES = {161547269: "x86", 161547270: "arm"}


@dataclass(frozen=True)
class SavedCloud:
    projects: dict[str, Project]
    sold_out: frozenset[tuple[str, str]]
    last_id: int


class Cloud:
    def __init__(self, faults: Faults, public: IPv4Network) -> None:
        if not public.is_loopback:
            raise ValueError(f"The simulator gives only loopback addresses, and {public} is not one.")
        self.faults = faults
        self.public = public
        self.projects: dict[str, Project] = {}
        self.actions = Actions(faults)
        # Pairs of a server type's name and a location's.
        self.sold_out: set[tuple[str, str]] = set()
        # How long a guest runs on after the action that asks it to shut down has succeeded.
        self.shutdown_seconds = 0.2
        self._last_id = _FIRST_ID

    def new_id(self) -> int:
        """Returns an id that nothing of any kind has had, so that a stale or mistaken one finds nothing."""
        self._last_id += 1
        return self._last_id

    def add_project(self, name: str, limits: Limits | None = None) -> Project:
        project = self.projects[name] = Project(name, limits or Limits())
        for image_id, architecture in _SYSTEM_IMAGES.items():
            project.add(
                Image(
                    id=image_id,
                    name="ubuntu-24.04",
                    description="Ubuntu 24.04",
                    architecture=architecture,
                    disk=5,
                )
            )
        return project

    def add_snapshot(
        self, project: Project, talos: str, schematic: str, labels: dict[str, str], architecture: str = "x86"
    ) -> Image:
        return project.add(
            Image(
                id=self.new_id(),
                name="",
                description=f"Talos {talos}",
                labels=dict(labels),
                architecture=architecture,
                talos=talos,
                schematic=schematic,
            )
        )

    def project_of(self, token: str) -> Project:
        for project in self.projects.values():
            if token in (project.token, project.read_only_token):
                return project
        raise ApiError("unauthorized", "unable to authenticate")

    def has_in_stock(self, server_type: ServerType, location: Location) -> bool:
        is_sold_out = (server_type.name, location.name) in self.sold_out or self.faults.is_down(location.name)
        return location.name not in server_type.retired_in and not is_sold_out

    def free_ipv4(self) -> str:
        """Returns the lowest public address that is free, which may have been another project's just now."""
        taken = {each.ip for project in self.projects.values() for each in project.primary_ips.values()}
        taken |= {each.ipv4 for project in self.projects.values() for each in project.load_balancers.values()}
        for address in map(str, self.public.hosts()):
            if address not in taken:
                return address
        raise ApiError("resource_unavailable", "no public address is left")

    def new_ipv6_prefix(self) -> str:
        """Returns the start of a /64 in the range for documentation. Nothing listens there."""
        high, low = divmod(self.new_id() - _FIRST_ID, 0xFFFF)
        return f"2001:db8:{high + 1:x}:{low + 1:x}::"

    def save(self) -> SavedCloud:
        """Ends the actions that run, and returns a copy of the state."""
        self.actions.end_all()
        return SavedCloud(deepcopy(self.projects), frozenset(self.sold_out), self._last_id)

    async def restore(self, saved: SavedCloud) -> None:
        self.actions.abandon_all()
        self.projects = deepcopy(saved.projects)
        self.sold_out = set(saved.sold_out)
        self._last_id = max(self._last_id, saved.last_id)
