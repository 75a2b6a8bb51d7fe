"""Gives private addresses to servers and load balancers. One that was given stays."""

from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network

from tenantry.fleet.findings import RefusalError, failed
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.snapshot import PrimaryIp, Snapshot

# The lowest addresses are left for whatever someone attaches without choosing one.
_MOST_LEFT_FREE = 256


class PrivateAddresses:
    def __init__(self, tenant: str, network: IPv4Network, snapshot: Snapshot) -> None:
        self._tenant, self._network = tenant, network
        # The primary IP outlives its server, so a node that is replaced keeps both of its addresses.
        recorded = [
            (each.labels.get(labels.NODE, ""), _recorded_on(each))
            for each in snapshot.primary_ips
            if each.owner == tenant
        ]
        attached = [(each.name, each.private_address) for each in snapshot.servers]
        attached += [(each.name, each.private_address) for each in snapshot.load_balancers]
        given = [
            (name, address) for name, address in (*recorded, *attached) if address and address in network
        ]
        self._given = dict(given)
        taken = {address for _, address in given}
        first = min(_MOST_LEFT_FREE, network.num_addresses // 2) + 1
        every = (network[offset] for offset in range(first, network.num_addresses - 1))
        self._free = (address for address in every if address not in taken)

    def of(self, name: str) -> IPv4Address:
        """Returns the address of the node or load balancer with this name."""
        if address := self._given.get(name) or next(self._free, None):
            return self._given.setdefault(name, address)
        problem = f"the network {self._network} has no address left for {name}; ask for fewer nodes"
        raise RefusalError(self._tenant, [failed("no-room", problem)])


def _recorded_on(primary_ip: PrimaryIp) -> IPv4Address | None:
    with suppress(ValueError):
        return IPv4Address(primary_ip.labels.get(labels.PRIVATE_ADDRESS, ""))
    return None
