"""The things that a project holds. They refer to each other by id, and sizes are in GB."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from ipaddress import IPv4Network
from typing import ClassVar

from tenantry.sandbox.sites.hetzner.model.catalogue import LoadBalancerType, Location, ServerType


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(kw_only=True, eq=False)
class Resource:
    # The API's word for one of these. Its plural is the collection's path, and the project's attribute.
    kind: ClassVar[str]

    id: int
    name: str
    labels: dict[str, str] = field(default_factory=dict)
    created: str = field(default_factory=now)
    is_protected: bool = False


@dataclass(kw_only=True, eq=False)
class Image(Resource):
    """Is a system image, which has a name, or a snapshot, whose name is empty."""

    kind = "image"

    description: str
    architecture: str = "x86"
    disk: int = 40
    status: str = "available"
    # What is really on the disk, whatever the labels say. None if it is not Talos.
    talos: str | None = None
    schematic: str | None = None

    @property
    def type(self) -> str:
        return "system" if self.name else "snapshot"


@dataclass(frozen=True)
class Subnet:
    type: str
    ip_range: IPv4Network
    network_zone: str


@dataclass(kw_only=True, eq=False)
class Network(Resource):
    kind = "network"

    ip_range: IPv4Network
    subnets: list[Subnet] = field(default_factory=list)

    @property
    def gateway(self) -> str:
        return str(self.ip_range[1])


@dataclass(frozen=True)
class Rule:
    direction: str
    protocol: str
    port: str | None
    # The sources of a rule for `in`, or the destinations of one for `out`.
    peers: tuple[str, ...]
    description: str | None = None


@dataclass(kw_only=True, eq=False)
class Firewall(Resource):
    kind = "firewall"

    rules: list[Rule] = field(default_factory=list)
    # Each is a server's id or a label selector.
    applied_to: list[int | str] = field(default_factory=list)


@dataclass(kw_only=True, eq=False)
class PlacementGroup(Resource):
    kind = "placement_group"


@dataclass(kw_only=True, eq=False)
class PrimaryIp(Resource):
    kind = "primary_ip"

    type: str
    ip: str
    location: Location
    auto_delete: bool = False
    server: int | None = None


@dataclass(kw_only=True, eq=False)
class Server(Resource):
    kind = "server"

    type: ServerType
    location: Location
    image: Image
    disk: int
    user_data: str = ""
    status: str = "initializing"
    # How often it has been switched on or reset.
    boots: int = 0
    placement_group: int | None = None
    # Its address on each network, by the network's id.
    private: dict[int, str] = field(default_factory=dict)

    @property
    def has_power(self) -> bool:
        return self.status == "running"

    def power_on(self) -> None:
        if not self.has_power:
            self.reset()

    def power_off(self) -> None:
        self.status = "off"

    def reset(self) -> None:
        self.status = "running"
        self.boots += 1


@dataclass(frozen=True)
class HealthCheck:
    protocol: str
    port: int
    interval: int
    timeout: int
    retries: int


@dataclass(frozen=True)
class Service:
    protocol: str
    listen_port: int
    destination_port: int
    proxyprotocol: bool
    health_check: HealthCheck


@dataclass(kw_only=True, eq=False)
class LoadBalancer(Resource):
    kind = "load_balancer"

    type: LoadBalancerType
    location: Location
    ipv4: str
    ipv6: str
    algorithm: str = "round_robin"
    public_interface: bool = True
    private: dict[int, str] = field(default_factory=dict)
    # By the port that each listens on.
    services: dict[int, Service] = field(default_factory=dict)
    # Whether each target, a server's id or a label selector, is reached at its private address.
    targets: dict[int | str, bool] = field(default_factory=dict)
    # By server and listening port. Whatever forwards the traffic writes it.
    health: dict[tuple[int, int], str] = field(default_factory=dict)


@dataclass(kw_only=True, eq=False)
class Volume(Resource):
    kind = "volume"

    size: int
    location: Location
    format: str | None = None
    status: str = "creating"
    server: int | None = None

    @property
    def linux_device(self) -> str:
        return f"/dev/disk/by-id/scsi-0HC_Volume_{self.id}"


@dataclass(kw_only=True, eq=False)
class Action:
    id: int
    command: str
    # The kind of each resource that it concerns, by id. It locks them all while it runs.
    resources: dict[int, str]
    started: str = field(default_factory=now)
    finished: str | None = None
    # A code and a message.
    error: tuple[str, str] | None = None

    @property
    def status(self) -> str:
        if self.finished is None:
            return "running"
        return "error" if self.error else "success"
