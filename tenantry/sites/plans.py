"""What a kind of site is given when it plans a tenant, and what the rest of Tenantry knows of the plan."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.plan.cluster import ClusterPlan, Size
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.schema.values import format_size

# The space of the nodes' addresses. One runner and one management cluster must reach every site.
ADDRESSES = "addresses"


@dataclass(frozen=True)
class Claim:
    """A range of something that two tenants cannot share. A plain name is a range of length one."""

    space: str
    description: str
    field: Location
    first: int = 0
    last: int = 0
    remedy: str = "change one"
    # Claims of one group may overlap.
    group: str | None = None


@dataclass(frozen=True)
class CapacityUse:
    """How full one part of a site is once a plan has been applied, in the kind's own terms."""

    name: str
    # Orders two plans' figures for the same part: the greater is the fuller.
    used: tuple[int, ...]
    summary: str
    # For JSON reports: the list that it goes in, and its fields there.
    section: str
    figures: Mapping[str, object]


@dataclass(frozen=True)
class Price:
    """What a tenant costs a month at the site's list prices, without VAT."""

    currency: str
    # Once the plan is applied, and for what the site holds now.
    monthly: Decimal
    today: Decimal
    # What the site bills too, but the figures leave out.
    excludes: str

    def __str__(self) -> str:
        change = round(self.monthly, 2) - round(self.today, 2)
        since = f"{change:+.2f} from today's {self.today:.2f}" if change else "as today"
        return f"{self.monthly:.2f} {self.currency} a month ({since}), without {self.excludes}"

    def as_json(self) -> dict[str, str]:
        """Returns the amounts as text, since a JSON number would be read as a float."""
        monthly, today = round(self.monthly, 2), round(self.today, 2)
        amounts = {"monthly": monthly, "today": today, "change": monthly - today}
        return {"currency": self.currency, **{name: str(amount) for name, amount in amounts.items()}}


@dataclass(frozen=True, kw_only=True)
class SitePlan:
    """The part of a plan that every kind has. Each kind adds what its components need."""

    cluster: ClusterPlan
    warnings: tuple[Finding, ...] = ()
    # Whether the site is known not to hold the tenant yet.
    is_new: bool = False
    # Where each machine that is yet to be made will go, by its node's name.
    new_machines: Mapping[str, str] = field(default_factory=dict)
    capacity: tuple[CapacityUse, ...] = ()
    # For the preview: what the site does to machines and volumes, beside what the rollout does to nodes.
    effects: tuple[Effect, ...] = ()
    # Whether `SiteKind.state_repairs` may find any, although nobody has written the state since the last run.
    may_need_repairs: bool = False
    # The replacements that the site asks for and that can wait for a window, whether or not they do.
    deferrable: tuple[str, ...] = ()
    # On a site that bills.
    price: Price | None = None
    # On a site with server types: what a new node of each scaled pool gets.
    offered_sizes: Mapping[str, Size] = field(default_factory=dict)

    @property
    def placement(self) -> Mapping[str, str]:
        """Returns where each machine goes that is placed by this plan, for `PlanContext.placement`."""
        return self.new_machines

    @property
    def site_settings(self) -> object:
        """Returns, as JSON types, all that the plan puts on the site. When it changes, the serial rises."""
        return None

    @property
    def headroom(self) -> list[Size]:
        """The machines that the scaled pools may yet add, up to their `max`. A quota counts them."""
        tenant = self.cluster.tenant
        counts = Counter(tenant.virtual_nodes.values())
        missing = {name: tenant.pools[name].most - counts[name] for name in self.offered_sizes}
        return [size for name, size in self.offered_sizes.items() for _ in range(missing[name])]

    def size_of_a_new_node(self, pool: str) -> Size:
        nodes = self.cluster.tenant.pools[pool]
        return self.offered_sizes.get(pool) or Size(nodes.cpu, nodes.memory, nodes.disk)

    def total(self, size: str) -> int:
        """Returns the sum of `cpu`, `memory` or `disk` that the tenant's quota counts."""
        return self.cluster.tenant.total(size)

    def describe_machine(self, node: str) -> str:
        """Says how large one of `new_machines` is."""
        return describe_size(self.size_of_a_new_node(self.cluster.tenant.pool_of(node)))


def describe_size(size: Size) -> str:
    return f"{size.cpu} vCPUs, {format_size(size.memory)} of memory, {format_size(size.disk)} of disk"


@dataclass(frozen=True)
class PlanContext:
    """What the same run has decided already, but may not have written to the site yet."""

    # The plans of other tenants on the site.
    plans: Sequence[SitePlan] = ()
    # The `placement` of an earlier plan of this tenant, to keep to where they still fit.
    placement: Mapping[str, str] = field(default_factory=dict)
    # Whether the controllers get new credentials.
    rotates: bool = False
    # A restore starts the control plane from a backup. A recovery only rebuilds the state.
    purpose: Literal["apply", "restore", "recover"] = "apply"
    # Whether the run is outside the tenant's windows, so that only a node that has failed may be replaced.
    defers_replacements: bool = False
