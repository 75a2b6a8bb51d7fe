"""What was read of a CloudStack site and of one tenant's project, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from typing import Literal

from tenantry.fleet.plan.cluster import Size
from tenantry.sites.cloud.plan import marks
from tenantry.sites.cloud.plan.marks import Labels, Stage
from tenantry.sites.cloud.plan.offers import Offer
from tenantry.sites.cloudstack.plan.marks import NETWORK_NAME, NODE, Record, labels_in

AccountType = Literal["user", "root", "domain-admin"]


@dataclass(frozen=True, kw_only=True)
class Marked:
    id: str
    name: str
    # The field that holds its mark.
    text: str = ""

    @property
    def labels(self) -> dict[str, str]:
        return labels_in(self.text)

    @property
    def owner(self) -> str | None:
        return self.labels.get(marks.TENANT)


@dataclass(frozen=True, order=True)
class Rule:
    """Lets one network's traffic through a firewall: the source of ingress, or the destination of egress."""

    protocol: str
    network: str
    # Both are 0 for a protocol without ports.
    first: int = 0
    last: int = 0

    def __str__(self) -> str:
        ports = "-".join(map(str, dict.fromkeys(filter(None, (self.first, self.last)))))
        return " ".join(filter(None, [self.protocol, ports, f"for {self.network}"]))


@dataclass(frozen=True)
class Forwarding:
    """A balancer rule: a port of a public address, and where it leads."""

    port: int
    target_port: int
    pools: tuple[str, ...]
    protocol: str = "tcp"


@dataclass(frozen=True, kw_only=True)
class BalancerRule(Marked):
    forwarding: Forwarding

    @property
    def node(self) -> str:
        """The worker to whose Talos API it leads. Such a rule is its VM's, and not its address's."""
        return self.labels.get(NODE, "")


@dataclass(frozen=True, kw_only=True)
class Network(Marked):
    cidr: IPv4Network
    zone: str
    offering: str
    # Its egress rules then block what they match.
    allows_egress_by_default: bool = False
    # The address of each node that has or had a VM, and has not left.
    nodes: Mapping[str, IPv4Address] = field(default_factory=dict)

    @property
    def record(self) -> Record:
        return Record.decode(self.text)


@dataclass(frozen=True, kw_only=True)
class Address:
    id: str
    address: IPv4Address
    network_id: str
    is_source_nat: bool = False
    is_static_nat: bool = False
    tags: Labels = field(default_factory=dict)

    @property
    def listener(self) -> str | None:
        """The key of its listener. It is empty for the API's address, and None for any other."""
        return "" if self.is_source_nat else self.tags.get(marks.LISTENER)


@dataclass(frozen=True, kw_only=True)
class Vm(Marked):
    state: str
    # Without its disk, which is another object.
    size: Size
    address: IPv4Address | None = None
    network_ids: Sequence[str] = ()

    @property
    def stage(self) -> Stage:
        return marks.stage_of(self.labels)

    @property
    def is_defunct(self) -> bool:
        """Whether it can never run, although it still has its name and address."""
        return self.state in ("Destroyed", "Expunging", "Error")


@dataclass(frozen=True, kw_only=True)
class Holdings:
    """What one project holds, with or without a mark."""

    project: Marked | None = None
    networks: Sequence[Network] = ()
    vms: Sequence[Vm] = ()
    addresses: Sequence[Address] = ()
    # By the id of their address, or of their network for egress.
    firewalls: Mapping[str, Sequence[Rule]] = field(default_factory=dict)
    balancer_rules: Mapping[str, Sequence[BalancerRule]] = field(default_factory=dict)

    def network_of(self, tenant: str) -> Network | None:
        return next(
            (each for each in self.networks if (each.name, each.owner) == (NETWORK_NAME, tenant)), None
        )

    def vms_of(self, tenant: str) -> dict[str, Vm]:
        return {each.name: each for each in self.vms if each.owner == tenant and not each.is_defunct}

    def vm_labels_of(self, tenant: str) -> dict[str, Labels]:
        return {name: each.labels for name, each in self.vms_of(tenant).items()}

    def addresses_of(self, tenant: str) -> dict[str, Address]:
        """Returns the API's address and each listener's, by `Address.listener`."""
        network = self.network_of(tenant)
        own = (each for each in self.addresses if network and each.network_id == network.id)
        return {each.listener: each for each in own if each.listener is not None}

    def ca_of(self, tenant: str) -> str:
        """Returns the fingerprint that the tenant's marks have. It is empty if the tenant is not here."""
        if network := self.network_of(tenant):
            return network.record.mark.ca
        return self.project.labels.get(marks.CA, "") if self.project and self.project.owner == tenant else ""


@dataclass(frozen=True)
class Caller:
    account: str
    type: AccountType
    domain_id: str
    # Whether a list of users has their secret keys.
    is_shown_secret_keys: bool


@dataclass(frozen=True)
class NetworkOffering:
    id: str
    allows_egress_by_default: bool
    # Without it, an address that serves source NAT can serve no balancer rule.
    conserves_addresses: bool
    services: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Catalog:
    """What the site offers to the operator's account."""

    caller: Caller
    version: str
    invites_to_projects: bool = False
    may_expunge: bool = True
    # Each of these is by its name.
    zones: Mapping[str, str] = field(default_factory=dict)
    network_offerings: Mapping[str, NetworkOffering] = field(default_factory=dict)
    # Only those on shared storage whose size the user chooses.
    disk_offerings: Mapping[str, str] = field(default_factory=dict)
    # Only roles for ordinary users. A caller that is one itself sees none.
    roles: Mapping[str, str] = field(default_factory=dict)
    offers: Sequence[Offer] = ()


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    catalog: Catalog
    holdings: Holdings
    # The size of each VM's root disk, by the VM's id.
    disks: Mapping[str, int] = field(default_factory=dict)
    data_volumes: int = 0
    affinity_groups: Sequence[Marked] = ()
    templates: Sequence[Marked] = ()
    management_address: IPv4Address | None = None
