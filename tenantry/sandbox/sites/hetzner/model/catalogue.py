"""What the cloud sells, and where. Names and sizes follow Hetzner's; the prices are made up."""

from dataclasses import dataclass
from decimal import Decimal


@dataclass(frozen=True)
class Location:
    id: int
    name: str
    network_zone: str
    city: str
    country: str
    latitude: float
    longitude: float
    # Prices differ by location, so that a client which reads the wrong one is found out.
    price_factor: Decimal = Decimal(1)


@dataclass(frozen=True)
class ServerType:
    """Gives memory and disk in GB, and the net monthly price in euros before the location's factor."""

    id: int
    name: str
    cores: int
    memory: int
    disk: int
    monthly: Decimal
    locations: tuple[str, ...]
    # Where it is still listed, but can no longer be ordered.
    retired_in: tuple[str, ...] = ()
    architecture: str = "x86"
    cpu_type: str = "shared"


@dataclass(frozen=True)
class LoadBalancerType:
    id: int
    name: str
    max_services: int
    max_targets: int
    max_connections: int
    monthly: Decimal


LOCATIONS = {
    each.name: each
    for each in (
        Location(1, "fsn1", "eu-central", "Falkenstein", "DE", 50.48, 12.37),
        Location(2, "nbg1", "eu-central", "Nuremberg", "DE", 49.45, 11.08),
        Location(3, "hel1", "eu-central", "Helsinki", "FI", 60.17, 24.94),
        Location(4, "ash", "us-east", "Ashburn, VA", "US", 39.05, -77.49, Decimal("1.2")),
        Location(5, "hil", "us-west", "Hillsboro, OR", "US", 45.54, -122.95, Decimal("1.2")),
        Location(6, "sin", "ap-southeast", "Singapore", "SG", 1.28, 103.83, Decimal("1.5")),
    )
}
NETWORK_ZONES = {each.network_zone for each in LOCATIONS.values()}

_EUROPE = ("fsn1", "nbg1", "hel1")
_EURASIA = (*_EUROPE, "sin")
_EVERYWHERE = tuple(LOCATIONS)
SERVER_TYPES = {
    each.name: each
    for each in (
        ServerType(22, "cpx11", 2, 2, 40, Decimal(5), _EVERYWHERE, retired_in=_EURASIA),
        ServerType(23, "cpx21", 3, 4, 80, Decimal(9), _EVERYWHERE, retired_in=_EURASIA),
        ServerType(24, "cpx31", 4, 8, 160, Decimal(16), _EVERYWHERE, retired_in=_EURASIA),
        ServerType(25, "cpx41", 8, 16, 240, Decimal(30), _EVERYWHERE, retired_in=_EURASIA),
        ServerType(45, "cax11", 2, 4, 40, Decimal("4.5"), _EUROPE, architecture="arm"),
        ServerType(93, "cax21", 4, 8, 80, Decimal(8), _EUROPE, architecture="arm"),
        ServerType(96, "ccx13", 2, 8, 80, Decimal(16), _EVERYWHERE, cpu_type="dedicated"),
        ServerType(97, "ccx23", 4, 16, 160, Decimal(32), _EVERYWHERE, cpu_type="dedicated"),
        ServerType(98, "ccx33", 8, 32, 240, Decimal(64), _EVERYWHERE, cpu_type="dedicated"),
        ServerType(108, "cpx12", 1, 2, 40, Decimal(5), ("sin",)),
        ServerType(109, "cpx22", 2, 4, 80, Decimal(8), _EURASIA),
        ServerType(110, "cpx32", 4, 8, 160, Decimal(14), _EURASIA),
        ServerType(111, "cpx42", 8, 16, 320, Decimal(26), _EURASIA),
        ServerType(112, "cpx52", 12, 24, 480, Decimal(37), _EURASIA),
        ServerType(114, "cx23", 2, 4, 40, Decimal(4), _EUROPE),
        ServerType(115, "cx33", 4, 8, 80, Decimal("6.5"), _EUROPE),
        ServerType(116, "cx43", 8, 16, 160, Decimal(12), _EUROPE),
        ServerType(117, "cx53", 16, 32, 320, Decimal("22.5"), _EUROPE),
    )
}
RETIREMENT = {"announced": "2025-10-16T06:00:00Z", "unavailable_after": "2025-12-31T23:59:59Z"}

LOAD_BALANCER_TYPES = {
    each.name: each
    for each in (
        LoadBalancerType(1, "lb11", 5, 25, 10_000, Decimal("7.5")),
        LoadBalancerType(2, "lb21", 15, 75, 20_000, Decimal("21.5")),
        LoadBalancerType(3, "lb31", 30, 150, 40_000, Decimal(43)),
    )
}

VAT_PERCENT = Decimal(19)
PRIMARY_IPV4_MONTHLY = Decimal("0.5")
FLOATING_IP_MONTHLY = Decimal(3)
VOLUME_GB_MONTHLY = Decimal("0.05")
IMAGE_GB_MONTHLY = Decimal("0.01")
