"""Gives private addresses to servers and load balancers. One that was given stays."""

from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network
from typing import Literal

from tenantry.fleet.findings import RefusalError, failed
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.snapshot import PrimaryIp, Snapshot

# The lowest addresses are left for whatever someone attaches without choosing one.
_MOST_LEFT_FREE = 256
# Every server's public interface has this gateway, so Hetzner gives it to nobody.
_PUBLIC_GATEWAY = IPv4Address("172.31.1.1")


class PrivateAddresses:
    def __init__(self, tenant: str, network: IPv4Network, snapshot: Snapshot) -> None:
        self._tenant, self._network = tenant, network
        # The primary IP outlives its server, so a node that is replaced keeps both of its addresses.
        recorded = [
            (("node", each.labels.get(labels.NODE, "")), _recorded_on(each))
            for each in snapshot.primary_ips
            if each.owner == tenant
        ]
        attached = [(("node", each.name), each.private_address) for each in snapshot.servers]
        attached += [(("load balancer", each.name), each.private_address) for each in snapshot.load_balancers]
        given = [(key, address) for key, address in (*recorded, *attached) if address and address in network]
        self._given = dict(given)
        taken = {_PUBLIC_GATEWAY, *(address for _, address in given)}
        first = min(_MOST_LEFT_FREE, network.num_addresses // 2) + 1
        every = (network[offset] for offset in range(first, network.num_addresses - 1))
        self._free = (address for address in every if address not in taken)

    def of(self, kind: Literal["node", "load balancer"], name: str) -> IPv4Address:
        """Returns its address. A node and a load balancer can have the same name."""
        if address := self._given.get((kind, name)) or next(self._free, None):
            return self._given.setdefault((kind, name), address)
        problem = f"the network {self._network} has no address left for {name}; ask for fewer nodes"
        raise RefusalError(self._tenant, [failed("no-room", problem)])


def _recorded_on(primary_ip: PrimaryIp) -> IPv4Address | None:
    with suppress(ValueError):
        return IPv4Address(primary_ip.labels.get(labels.PRIVATE_ADDRESS, ""))
    return None
