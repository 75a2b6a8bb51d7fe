"""Models what a VM's firewall does to the first packet of a connection. Replies always pass."""

from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

from tenantry.sandbox.sites.proxmox.model.errors import bad_parameter

Address = IPv4Address | IPv6Address
Rule = dict[str, Any]

_MOST_PORTS = 15
_DHCP_PORTS = {"in": 68, "out": 67}
_DEFAULT_POLICIES = {"in": "DROP", "out": "ACCEPT"}


@dataclass(frozen=True)
class Packet:
    source: Address
    dest: Address
    proto: str
    port: int


@dataclass
class Firewall:
    options: dict[str, Any] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    ipsets: dict[str, list[str]] = field(default_factory=dict)

    def may_send_from(self, address: Address, nic: str = "net0") -> bool:
        """Says whether the IP filter lets the VM use this source address on a NIC.

        The set filters as soon as it exists. The option alone makes an empty one.
        """
        if address.version == 6 and address.is_link_local:
            return True
        if (entries := self.ipsets.get(f"ipfilter-{nic}")) is None:
            return not self.options.get("ipfilter")
        return any(address in ip_network(entry, strict=False) for entry in entries)

    def passes(self, direction: str, packet: Packet, nic: str = "net0") -> bool:
        if direction == "out" and not self.may_send_from(packet.source, nic):
            return False
        # DHCP is open unless it is switched off, whatever the API's description says.
        if self.options.get("dhcp", 1) and (packet.proto, packet.port) == ("udp", _DHCP_PORTS[direction]):
            return True
        rules = (rule for rule in self.rules if rule["type"] == direction and rule.get("iface", nic) == nic)
        matching = (rule["action"] for rule in rules if _matches(rule, packet))
        policy = self.options.get(f"policy_{direction}", _DEFAULT_POLICIES[direction])
        return bool(next(matching, policy) == "ACCEPT")


def verify(rule: Rule) -> Rule:
    for side in ("source", "dest"):
        try:
            _spans(rule.get(side, ""))
        except ValueError as error:
            raise bad_parameter(side, f"invalid IP address: {error}") from None
    if "dport" in rule:
        if rule.get("proto") not in ("tcp", "udp"):
            raise bad_parameter("proto", "missing property - 'dport' requires this property")
        numbers = rule["dport"].replace(":", ",").split(",")
        if not all(each.isdigit() and int(each) <= 65535 for each in numbers):
            raise bad_parameter("dport", "invalid port")
        if len(numbers) > _MOST_PORTS:
            raise bad_parameter("dport", "too many entries in port list (> 15 numbers)")
    return rule


def _matches(rule: Rule, packet: Packet) -> bool:
    def holds(side: str, address: Address) -> bool:
        return side not in rule or any(
            first.version == address.version and int(first) <= int(address) <= int(last)
            for first, last in _spans(rule[side])
        )

    ports = (each.split(":") for each in rule.get("dport", "0:65535").split(","))
    return (
        bool(rule["enable"])
        and holds("source", packet.source)
        and holds("dest", packet.dest)
        and rule.get("proto", packet.proto) == packet.proto
        and any(int(ends[0]) <= packet.port <= int(ends[-1]) for ends in ports)
    )


def _spans(text: str) -> list[tuple[Address, Address]]:
    if len(text) > 512:
        raise ValueError("value may only be 512 characters long")
    if "-" in text:
        if "," in text:
            raise ValueError("you can't use a range in a list")
        first, _, last = text.partition("-")
        return [(ip_address(first), ip_address(last))]
    return [(network[0], network[-1]) for network in map(ip_network, text.split(",") if text else ())]
