"""A cluster as every kind of site describes it: machines running Talos, and their addresses."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import Any, Self

from tenantry.fleet.route import Route
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.tenant import Tenant

# The machine config format of new clusters. A cluster keeps its own for life (see the ledger).
TALOS_CONTRACT = "v1.12"
API_PORT = 6443
TALOS_PORT = 50000
# How long a client certificate is valid, and how long before its expiry it is renewed.
LIFETIME = timedelta(days=365)
RENEWED_WITHIN = LIFETIME / 3
# Stands for an address that the site has yet to give. Nothing may dial it.
UNALLOCATED = IPv4Address(0)


@dataclass(frozen=True)
class Link:
    """A network interface that Tenantry configures."""

    name: str
    # None if the machine keeps the addressing that it has.
    gateway: IPv4Address | None = None
    # None leaves the kernel's own.
    mtu: int | None = None


@dataclass(frozen=True)
class ExtraLink:
    """A further network interface. It has no default route."""

    name: str
    address: IPv4Interface
    mtu: int | None = None


@dataclass(frozen=True)
class DataDisk:
    """A disk that becomes the Talos user volume of this name."""

    name: str
    # Talos's CEL expression that matches this disk and no other, not even a CSI volume.
    selector: str


@dataclass(frozen=True)
class Size:
    cpu: int = 0
    memory: int = 0
    disk: int = 0
    # Anything else that takes a power cycle to change.
    model: str = ""


@dataclass(frozen=True)
class Machine:
    name: str
    pool: str
    # Where it is dialled.
    address: IPv4Address
    platform: str
    # Changes when another machine takes over the name and address.
    identity: str
    link: Link | None = None
    under_ccm: bool = False
    static: bool = False
    # The machine's id on its site, such as a VMID.
    handle: str = ""
    size: Size = Size()
    extra_links: tuple[ExtraLink, ...] = ()
    data_disks: tuple[DataDisk, ...] = ()
    # Its address on the tenant's own network, if that is another one.
    private_address: IPv4Address | None = None
    # The link on which DHCP gives it that address, unless Talos sets that link up from the cloud's metadata.
    private_link: str = ""
    # Whether it reads its first config from user data, and so never waits in maintenance mode.
    boots_configured: bool = False
    # Whether it has only its private address. `address` then leads to it or to any control-plane node, which
    # passes the call on, and other machines may be dialled at the same one.
    is_behind_nat: bool = False
    # As `Route.port`.
    talos_port: int = 0
    # Whether its own address is another of the cluster's `subnet` after each start. Only a worker's can be.
    # It is behind NAT, and `address` leads to it alone.
    has_changing_address: bool = False

    @property
    def inner_address(self) -> IPv4Address:
        """Its Node's IP, and its address as a member of etcd."""
        return self.private_address or self.address

    @property
    def has_a_public_link(self) -> bool:
        """Whether it has a public address beside its private one."""
        return bool(self.private_address) and not self.is_behind_nat

    @property
    def private_name(self) -> str:
        """What Talos knows it by, if that is not `address`: its private address, or else its host name."""
        return self.name if self.has_changing_address else str(self.private_address or "")

    @property
    def route(self) -> Route:
        inner = self.private_name or str(self.address)
        return Route(str(self.address), inner if self.is_behind_nat else "", self.talos_port)

    @property
    def is_control_plane(self) -> bool:
        return self.pool == CONTROL_PLANE


@dataclass(frozen=True)
class LeavingMachine:
    """A machine that the site still has, and that the tenant no longer wants. The state may not know it."""

    machine: Machine
    # False while the site cannot reach it. It is then neither stopped nor deleted, and may still run.
    is_reachable: bool = True
    # Whether it may still write to volumes that another machine can attach, so that those must not move.
    holds_volumes: bool = False


@dataclass(frozen=True)
class ClusterPlan:
    tenant: Tenant[Any]
    # A VIP, or a load balancer's address. A kind leaves that of a hosted control plane UNALLOCATED.
    api_address: IPv4Address
    subnet: IPv4Network
    machines: tuple[Machine, ...]
    image_factory: str
    site_address: str
    contract: str
    # The fingerprint of the CA that the site's record names, if it has one.
    recorded_ca: str | None
    load_balancers: tuple[IPv4Address, ...]
    # True only if the cluster is known never to have been bootstrapped, so that it has no data to lose.
    never_bootstrapped: bool
    # What the provider gives `sites.machines_at`. It is stored, so it holds no secret. Empty if the site
    # makes no machines.
    connection: Mapping[str, str]
    # The serial in the site's record of the tenant, or 0 if it has none yet. None if it keeps no record.
    recorded_serial: int | None = None
    # The fingerprint of the CA in force, once it has replaced the first. `recorded_ca` stays the first one's.
    recorded_current_ca: str = ""
    # Whether the site's record or machines show a hosted control plane. None if they do not tell.
    recorded_as_hosted: bool | None = None
    leaving: tuple[LeavingMachine, ...] = ()
    # Whether the site chooses the API's address and those of its machines. Until then they are UNALLOCATED.
    site_gives_addresses: bool = False
    # The discovery service, if fleet.yaml names one.
    discovery: str = ""
    # Whether the nodes share no network, and so reach each other over WireGuard.
    uses_kubespan: bool = False
    # Where fleet.yaml grants static machines outside `subnet`.
    static_networks: tuple[IPv4Network, ...] = ()
    # A VIP in `subnet` that the control plane holds, and to which the site translates `api_address`.
    private_vip: IPv4Address | None = None
    # The names of the site's own services, which the nodes must find whatever resolvers the tenant has.
    static_hosts: Mapping[str, IPv4Address] = field(default_factory=dict)
    # What else the nodes must reach without the tenant's proxy, such as a metadata address.
    unproxied_hosts: tuple[str, ...] = ()
    # What every Node has, unless its pool gives the key another value.
    node_labels: Mapping[str, str] = field(default_factory=dict)
    node_annotations: Mapping[str, str] = field(default_factory=dict)

    @property
    def endpoint(self) -> str:
        return f"https://{self.api_address}:{API_PORT}"

    @property
    def is_api_address_given(self) -> bool:
        """Whether a run learns the API's address only after its guards, from the site or a Service."""
        return self.site_gives_addresses or self.tenant.is_hosted

    @property
    def allocated_machines(self) -> list[Machine]:
        """The machines that have an address already."""
        return [each for each in self.machines if each.address != UNALLOCATED]

    def with_addresses(self, api: IPv4Address, nodes: Mapping[str, IPv4Address]) -> Self:
        """Returns the plan with the addresses that the site has given to the API and to these nodes."""
        machines = (replace(each, address=nodes.get(each.name, each.address)) for each in self.machines)
        return replace(self, api_address=api, machines=tuple(machines))

    def without_given_addresses(self) -> Self:
        """Returns the part of the plan that is the same before and after its addresses are given."""
        if not self.is_api_address_given:
            return self
        given = (each for each in self.machines if self.site_gives_addresses and not each.static)
        return self.with_addresses(UNALLOCATED, {each.name: UNALLOCATED for each in given})


def static_name(tenant: str, pool: str, address: IPv4Address) -> str:
    """Returns the name of a static machine that has no entry in `hostnames`."""
    return f"{tenant}-{pool}-{str(address).replace('.', '-')}"


def static_machines(tenant: Tenant[Any], link: Link | None = None) -> list[Machine]:
    """Returns the machines that the tenant's pools list by address."""
    return [
        Machine(
            name=pool.hostnames.get(str(address)) or static_name(tenant.name, name, address),
            pool=name,
            address=address,
            platform="metal",
            identity=str(address),
            link=link,
            static=True,
        )
        for name, pool in tenant.static_pools.items()
        for address in sorted(pool.addresses or ())
    ]
