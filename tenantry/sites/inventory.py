"""What one bulk read of a site shows of all its tenants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant

Settings = TypeVar("Settings", bound=SiteSettings)


@dataclass(frozen=True, slots=True)
class MachineState:
    # running or stopped; unknown while the site cannot reach it; gone only if the site proves that; foreign
    # if it exists, but is no longer among the tenant's
    status: str
    # What the API and the page show of it, in the kind's own terms.
    details: Mapping[str, object] = field(default_factory=dict)
    # What the operator can do about one that is unknown or foreign.
    remedy: str = ""
    # Whether it has data disks, which would be deleted with it.
    holds_data: bool = False


@dataclass(frozen=True)
class LiveTenant:
    """A tenant that is on the site, with or without a file."""

    id: int
    # The site's record of it, in the same form as `SiteState.record`.
    record: str
    # By node.
    machines: Mapping[str, MachineState]
    # The fingerprint of its CA, and the serial that shows an outdated state, as the site's record has them.
    ca: str = ""
    serial: int = 0


@dataclass(frozen=True)
class Gauge:
    """A Prometheus gauge of a site's. The controller adds the name's prefix, and the label `site`."""

    name: str
    description: str
    labels: Sequence[str]
    samples: Sequence[tuple[Sequence[str], float]]


@dataclass(frozen=True)
class Inventory(Generic[Settings]):
    """The part that every kind has. A kind subclasses it with what it needs for these methods."""

    tenants: Mapping[str, LiveTenant]
    # False if the site cannot say who is on it.
    knows_its_tenants: bool = field(default=True, kw_only=True)
    # The tenants whose record is there but cannot be read, each with the reason. They are not in `tenants`.
    damaged: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    def drift(self, tenant: Tenant[Settings]) -> list[str]:
        """Says what was changed by hand, for one of `tenants`."""
        return []

    def external_inputs(self, tenant: Tenant[Settings]) -> str:
        """Returns what the tenant's plan takes from other tenants. When this changes, it is applied again."""
        return ""

    def due_work(self, tenant: Tenant[Settings]) -> str:
        """Says what a run could do for the tenant now although no file has changed, or nothing."""
        return ""

    def details(self) -> Mapping[str, object]:
        """Returns what the API and the page show of the site, in the kind's own terms."""
        return {}

    def gauges(self) -> Sequence[Gauge]:
        return ()
