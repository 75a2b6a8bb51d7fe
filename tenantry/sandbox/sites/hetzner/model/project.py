"""A project is all that one token can see. It has its own limits, and its own budget of requests."""

import math
import secrets
import time
from dataclasses import dataclass, field
from typing import TypeVar

from tenantry.sandbox.sites.hetzner.model.errors import ApiError
from tenantry.sandbox.sites.hetzner.model.resources import (
    Action,
    Firewall,
    Image,
    LoadBalancer,
    Network,
    PlacementGroup,
    PrimaryIp,
    Resource,
    Server,
    Volume,
)

R = TypeVar("R", bound=Resource)

_HOUR = 3600


@dataclass
class Limits:
    servers: int = 100
    cores: int = 400
    primary_ips: int = 200
    load_balancers: int = 20
    networks: int = 50
    firewalls: int = 50
    placement_groups: int = 50
    volume_gb: int = 10_240
    requests_per_hour: int = 3600


def _new_token() -> str:
    return secrets.token_hex(32)


@dataclass(eq=False)
class Project:
    name: str
    limits: Limits = field(default_factory=Limits)
    token: str = field(default_factory=_new_token, repr=False)
    read_only_token: str = field(default_factory=_new_token, repr=False)

    servers: dict[int, Server] = field(default_factory=dict)
    images: dict[int, Image] = field(default_factory=dict)
    networks: dict[int, Network] = field(default_factory=dict)
    firewalls: dict[int, Firewall] = field(default_factory=dict)
    placement_groups: dict[int, PlacementGroup] = field(default_factory=dict)
    primary_ips: dict[int, PrimaryIp] = field(default_factory=dict)
    load_balancers: dict[int, LoadBalancer] = field(default_factory=dict)
    volumes: dict[int, Volume] = field(default_factory=dict)
    actions: dict[int, Action] = field(default_factory=dict)

    # When the budget will be whole again. It comes back evenly, not at the turn of the hour.
    refilled_at: float = 0

    @property
    def requests_left(self) -> int:
        owed = max(0.0, self.refilled_at - time.time()) * self.limits.requests_per_hour / _HOUR
        return max(0, self.limits.requests_per_hour - math.ceil(round(owed, 4)))

    @requests_left.setter
    def requests_left(self, count: int) -> None:
        self.refilled_at = time.time() + _HOUR * (1 - count / self.limits.requests_per_hour)

    def count_request(self) -> None:
        if not self.requests_left:
            raise ApiError(
                "rate_limit_exceeded", f"limit of {self.limits.requests_per_hour} requests reached"
            )
        self.refilled_at = max(self.refilled_at, time.time()) + _HOUR / self.limits.requests_per_hour

    def all(self, kind: type[R]) -> dict[int, R]:
        held: dict[int, R] = getattr(self, f"{kind.kind}s")
        return held

    def get(self, kind: type[R], resource_id: int) -> R:
        if resource_id not in self.all(kind):
            raise ApiError("not_found", f"{kind.kind} with ID {resource_id} not found")
        return self.all(kind)[resource_id]

    def add(self, resource: R) -> R:
        self.all(type(resource))[resource.id] = resource
        return resource

    def remove(self, resource: Resource) -> None:
        self.all(type(resource)).pop(resource.id, None)

    def put_back(self, member: Server | LoadBalancer) -> None:
        """Undoes a deletion that has failed. A network may have gone in the meantime."""
        member.private = {key: ip for key, ip in member.private.items() if key in self.networks}
        self.add(member)

    def is_locked(self, resource: Resource) -> bool:
        return any(each.finished is None and resource.id in each.resources for each in self.actions.values())

    def require_unlocked(self, *resources: Resource) -> None:
        for each in filter(self.is_locked, resources):
            # Hetzner documents `conflict` for a network that is being changed.
            code = "conflict" if isinstance(each, Network) else "locked"
            raise ApiError(code, f"an action is running on {each.kind} {each.id}")

    def require_free_name(self, kind: type[Resource], name: str) -> None:
        if any(each.name == name for each in self.all(kind).values()):
            details = {"fields": [{"name": "name"}]}
            raise ApiError("uniqueness_error", f"{kind.kind} name is already used", details)

    def require_room(self, **wanted: int) -> None:
        """Refuses to add these amounts, named as in `Limits`, if that would pass a limit."""
        sums = {
            "cores": sum(each.type.cores for each in self.servers.values()),
            "volume_gb": sum(each.size for each in self.volumes.values()),
        }
        for name, amount in wanted.items():
            used = sums[name] if name in sums else len(getattr(self, name))
            if amount > 0 and used + amount > getattr(self.limits, name):
                details = {"limits": [{"name": f"{name.removesuffix('s')}_limit"}]}
                raise ApiError("resource_limit_exceeded", f"the limit on {name} is reached", details)
