"""What one bulk read of a site shows. Its requests do not grow with the tenants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Placed:
    host: str
    cpus: int
    memory: int
    # running, stopped, gone, or unknown while its host is down
    status: str


@dataclass(frozen=True)
class Presence:
    """A tenant that is live on the site, with or without a file."""

    id: int
    # The site's record of it, in the form that the state has it.
    record: str
    machines: Mapping[str, Placed]


@dataclass(frozen=True)
class HostSize:
    name: str
    online: bool
    cpus: int
    memory: int


@dataclass(frozen=True)
class Inventory:
    """Each kind of site adds what it needs to find drift."""

    hosts: Sequence[HostSize]
    tenants: Mapping[str, Presence]
    # If not, the site cannot say who is on it.
    knows_its_tenants: bool = field(default=True, kw_only=True)
