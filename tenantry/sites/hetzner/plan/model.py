"""What a Hetzner tenant consists of, once it is planned."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from ipaddress import IPv4Address

from tenantry.fleet.plan.cluster import Machine, Size
from tenantry.fleet.tenant import Tenant
from tenantry.sites.cloud.plan.marks import Mark
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.snapshot import Rule, Service
from tenantry.sites.hetzner.settings import HetznerSettings
from tenantry.sites.plans import SitePlan, describe_size

HetznerTenant = Tenant[HetznerSettings]


@dataclass(frozen=True, kw_only=True)
class ServerPlan:
    """A node's server, and its primary IP. The machine has its name, identity, type and private address."""

    machine: Machine
    location: str
    # None for a live server that is in no group of the tenant's, since only a stopped one can join.
    placement_group: str | None
    # The snapshot that it is made from. None for one that exists.
    image: int | None

    @property
    def name(self) -> str:
        return self.machine.name

    @property
    def is_new(self) -> bool:
        return self.image is not None

    @property
    def primary_ip(self) -> str:
        return labels.primary_ip_name(self.name, self.location)


@dataclass(frozen=True, kw_only=True)
class LoadBalancerPlan:
    name: str
    # The key of its listener. None for the API's.
    listener: str | None
    type: str
    location: str
    services: tuple[Service, ...]
    pools: tuple[str, ...]
    selector: str
    # None outside the home zone, where it reaches its targets at their public addresses.
    private_address: IPv4Address | None
    # None until Hetzner has given one.
    address: IPv4Address | None = None


@dataclass(frozen=True, kw_only=True)
class FirewallPlan:
    name: str
    rules: tuple[Rule, ...]
    # Rules that still lack their source, by the name of the load balancer whose address it is. A hosted
    # control plane's endpoint stands in for the API's.
    load_balancer_rules: Mapping[str, tuple[Rule, ...]] = field(default_factory=dict)

    def rules_with(self, addresses: Mapping[str, str]) -> list[Rule]:
        """Returns every rule, given the address of each load balancer in `load_balancer_rules`."""
        completed = [
            replace(rule, networks=(f"{addresses[name]}/32",))
            for name, rules in self.load_balancer_rules.items()
            for rule in rules
        ]
        return [*self.rules, *completed]


@dataclass(frozen=True, kw_only=True)
class HetznerPlan(SitePlan):
    tenant: HetznerTenant
    # Its fingerprints and serial are the recorded ones, until the run's resources supply theirs.
    mark: Mark
    # The network zone that has the private network `cluster.subnet`.
    zone: str
    firewall: FirewallPlan
    servers: tuple[ServerPlan, ...]
    # The API's comes first, if there is one.
    load_balancers: tuple[LoadBalancerPlan, ...]

    @property
    def counted_sizes(self) -> list[Size]:
        return [*(each.machine.size for each in self.servers), *self.headroom]

    @property
    def placement_groups(self) -> list[str]:
        return sorted({each.placement_group for each in self.servers if each.placement_group})

    @property
    def site_settings(self) -> object:
        # What the run itself changes is left out, or the next run would raise the serial again.
        return [
            replace(self.mark, ca="", current_ca="", serial=0).encode(),
            asdict(self.firewall),
            [[each.name, each.location, each.placement_group] for each in self.servers],
            [asdict(replace(each, address=None)) for each in self.load_balancers],
        ]

    def total(self, size: str) -> int:
        return sum(getattr(each, size) for each in self.counted_sizes)

    def describe_machine(self, node: str) -> str:
        size = next(each.machine.size for each in self.servers if each.name == node)
        return f"{size.model}, with {describe_size(size)}"
