"""One firewall rule: what it matches, and how Proxmox writes it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, collapse_addresses, summarize_address_range
from itertools import pairwise
from typing import Literal

from tenantry.fleet.schema.firewall import Opening, Ports

Direction = Literal["in", "out"]
Networks = tuple[IPv4Network, ...]

# A rule without an address would match IPv6 as well.
ANYWHERE = (IPv4Network("0.0.0.0/0"),)
# Proxmox takes a list of up to 512 characters.
_NETWORKS_PER_RULE = 25


@dataclass(frozen=True)
class Rule:
    direction: Direction
    action: Literal["ACCEPT", "DROP"]
    reason: str
    peers: Networks
    protocol: str | None = None
    ports: tuple[Ports, ...] = ()
    # The tenant's addresses that the rule applies to. Empty means all of them.
    own: Networks = ()
    # The one NIC that it applies to, such as net1.
    nic: str | None = None

    def matches(self, peer: IPv4Address, protocol: str, port: int) -> bool:
        return (
            any(peer in network for network in self.peers)
            and self.protocol in (None, protocol)
            and (not self.ports or any(first <= port <= last for first, last in self.ports))
        )

    def for_proxmox(self) -> Iterator[dict[str, str]]:
        """Yields the rule as Proxmox takes it: several if it has many peers, and none if it has none."""
        peer_key, own_key = ("source", "dest") if self.direction == "in" else ("dest", "source")
        fields = {
            "type": self.direction,
            "action": self.action,
            "iface": self.nic,
            "proto": self.protocol,
            "dport": ",".join(":".join(map(str, dict.fromkeys(each))) for each in self.ports),
            own_key: next(_address_lists(self.own), None),
            "comment": f"Tenantry: {self.reason}",
            "enable": "1",
        }
        for peers in _address_lists(self.peers):
            yield {peer_key: peers, **{name: value for name, value in fields.items() if value}}


def accepting(direction: Direction, reason: str, openings: Iterable[Opening] | None) -> Iterator[Rule]:
    """Turns the openings in a file into ACCEPT rules."""
    for each in openings or ():
        protocol = each.protocol or ("tcp" if each.ports else None)
        yield Rule(direction, "ACCEPT", reason, tuple(each.cidr), protocol, tuple(each.ports or ()))


def ports(*numbers: int) -> tuple[Ports, ...]:
    return tuple(Ports(number, number) for number in numbers)


def span(first: IPv4Address, last: IPv4Address) -> Networks:
    """Returns the networks that cover exactly this range of addresses."""
    return tuple(summarize_address_range(first, last))


def spans(ranges: Iterable[tuple[IPv4Address, IPv4Address]]) -> Networks:
    return tuple(network for each in ranges for network in span(*each))


def without(networks: Networks, first: IPv4Address, last: IPv4Address) -> Networks:
    """Returns the networks without this range of addresses."""
    below = (span(each[0], min(each[-1], first - 1)) for each in networks if each[0] < first)
    above = (span(max(each[0], last + 1), each[-1]) for each in networks if each[-1] > last)
    return tuple(network for part in (*below, *above) for network in part)


def lets_out(rules: Sequence[Rule], peer: IPv4Address, protocol: str, port: int) -> bool:
    """Says whether the rules allow this outgoing connection."""
    matching = (rule for rule in rules if rule.direction == "out" and rule.matches(peer, protocol, port))
    return next((rule.action for rule in matching), "DROP") == "ACCEPT"


def written(network: IPv4Network) -> str:
    """Formats a network as Proxmox does, with no /32 on a single address."""
    return str(network).removesuffix("/32")


def _address_lists(networks: Networks) -> Iterator[str]:
    """Formats networks as one range, or as lists that each fit in one rule."""
    merged = list(collapse_addresses(networks))
    if len(merged) > 1 and all(int(one[-1]) + 1 == int(other[0]) for one, other in pairwise(merged)):
        yield f"{merged[0][0]}-{merged[-1][-1]}"
        return
    for start in range(0, len(merged), _NETWORKS_PER_RULE):
        yield ",".join(map(written, merged[start : start + _NETWORKS_PER_RULE]))
