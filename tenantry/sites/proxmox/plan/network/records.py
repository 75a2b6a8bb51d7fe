"""What a ledger says of a tenant's further networks, and of the addresses that the operator chose for it.

Users' sites hold these forms, and have an entry only for what is in use:

    chosen     {"vip": "ADDRESS", "loadBalancers": "FIRST-LAST"}
    networks   {NAME: "BRIDGE VLAN FIRST-LAST/PREFIX own"}, with VLAN `none`, or `shared` in place of `own`
"""

from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import NamedTuple

from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.network_settings import Span
from tenantry.sites.proxmox.plan.layout import Block, Layout, usual_vip
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.settings import ProxmoxSettings


class Attachment(NamedTuple):
    """A range of addresses on a segment."""

    bridge: str
    vlan: str
    addresses: Span
    # Whether no other tenant may be on the segment.
    is_own_segment: bool

    @property
    def segment(self) -> str:
        if self.vlan != "none":
            return f"VLAN {self.vlan} on {self.bridge}"
        return f"VNet {self.bridge}" if self.is_own_segment else f"bridge {self.bridge}"

    def __str__(self) -> str:
        return f"{self.addresses[0]}-{self.addresses[1]} on {self.segment}"


def networks_in_use(tenant: Tenant[ProxmoxSettings]) -> list[str]:
    return sorted({name for pool in tenant.virtual_pools.values() for name in pool.networks})


def chosen_entries(layout: Layout) -> dict[str, str]:
    vip, balancers = layout.chosen_vip, layout.chosen_load_balancers
    entries = {"vip": vip and str(vip), "loadBalancers": balancers and f"{balancers[0]}-{balancers[1]}"}
    return {key: text for key, text in entries.items() if text}


def network_entries(tenant: Tenant[ProxmoxSettings], layout: Layout) -> dict[str, str]:
    def entry(block: Block) -> str:
        segment, use = block.segment, "own" if block.has_own_segment else "shared"
        addresses = f"{block.first}-{block.last}/{block.subnet.prefixlen}"
        return f"{segment.bridge} {segment.vlan or 'none'} {addresses} {use}"

    return {name: entry(layout.networks[name]) for name in networks_in_use(tenant)}


def vip_of(ledger: Ledger) -> IPv4Address:
    chosen = ledger.chosen.get("vip")
    return IPv4Address(chosen) if chosen else usual_vip(ledger.addresses[0], gateway_of(ledger))


def gateway_of(ledger: Ledger) -> IPv4Address:
    return IPv4Address(ledger.fixed["gateway"])


def spans_of(ledger: Ledger) -> list[Span]:
    """Returns all the addresses that the tenant holds on its first network."""
    return [ledger.addresses, *map(_span, ledger.chosen.values())]


def attachments_of(ledger: Ledger) -> dict[str, Attachment]:
    """Returns the tenant's part of each further network, by name."""
    fields = {name: entry.split() for name, entry in ledger.networks.items()}
    return {
        name: Attachment(bridge, vlan, _span(addresses), use == "own")
        for name, (bridge, vlan, addresses, use) in fields.items()
    }


def shared_with(ledger: Ledger, other: Ledger, *, has_own_segment: bool) -> Iterator[str]:
    """Names the addresses and segments that both tenants would have."""
    if any(_overlap(one, another) for one in spans_of(ledger) for another in spans_of(other)):
        yield "the addresses"
    own, others = _first_attachment(ledger, has_own_segment), _first_attachment(other, False)
    for one in (own, *attachments_of(ledger).values()):
        for another in (others, *attachments_of(other).values()):
            if (one.bridge, one.vlan) != (another.bridge, another.vlan):
                continue
            if one.is_own_segment or another.is_own_segment:
                yield (one if one.is_own_segment else another).segment
            elif not (one is own and another is others) and _overlap(one.addresses, another.addresses):
                yield f"the addresses {one}"


def _first_attachment(ledger: Ledger, is_own_segment: bool) -> Attachment:
    return Attachment(ledger.fixed["bridge"], ledger.fixed["vlan"], ledger.addresses, is_own_segment)


def _overlap(one: Span, other: Span) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


def _span(text: str) -> Span:
    first, _, last = text.partition("/")[0].partition("-")
    return IPv4Address(first), IPv4Address(last or first)
