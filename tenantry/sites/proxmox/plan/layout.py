"""A tenant's addresses and VMIDs.

A node has one number, its slot: the offset of both its address in the tenant's range and its VMID
in the tenant's thousand. Stored clusters depend on these offsets, so they never change.

    0 unused   1 gateway   2 VIP   3-9 control plane   10 to 5/8 workers
    5/8 to 3/4 load balancers   the last quarter static machines   VMID 999 owns the CSI volumes
"""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from tenantry.sites.proxmox.network_settings import GrantedNetwork, SiteNetwork
from tenantry.sites.proxmox.settings import ProxmoxSettings

VMIDS_PER_TENANT = 1000
SMALLEST_RANGE = 32


class LayoutError(ValueError):
    """The site has no room for this tenant."""


@dataclass(frozen=True)
class Segment:
    """The layer-2 network that a NIC is attached to."""

    bridge: str
    vlan: int | None = None
    # Set if the bridge is an SDN VNet.
    zone: str | None = None

    def __str__(self) -> str:
        if self.zone:
            return f"VNet {self.bridge}"
        return f"VLAN {self.vlan} on {self.bridge}" if self.vlan else f"bridge {self.bridge}"


@dataclass(frozen=True)
class Layout:
    first_vmid: int
    segment: Segment
    # Whether other tenants are meant to be on the same subnet.
    flat: bool
    subnet: IPv4Network
    gateway: IPv4Address
    first: IPv4Address
    size: int

    @property
    def last(self) -> IPv4Address:
        return self.first + self.size - 1

    @property
    def vip(self) -> IPv4Address:
        return self.first + 2

    @property
    def volume_owner(self) -> int:
        return self.first_vmid + VMIDS_PER_TENANT - 1

    @property
    def has_own_segment(self) -> bool:
        return not self.flat and bool(self.segment.vlan or self.segment.zone)

    @property
    def own_addresses(self) -> tuple[IPv4Address, IPv4Address]:
        """The tenant's first and last usable address, without those at either end where a gateway may be."""
        return self.vip, self.last - 1

    @property
    def load_balancers(self) -> tuple[IPv4Address, IPv4Address]:
        return self.first + self.size * 5 // 8, self.first + self.size * 3 // 4 - 1

    @property
    def static_addresses(self) -> tuple[IPv4Address, IPv4Address]:
        return self.first + self.size * 3 // 4, self.last - 1

    def slots(self, *, control_plane: bool) -> range:
        return range(3, 10) if control_plane else range(10, min(self.size * 5 // 8, VMIDS_PER_TENANT - 1))

    def address(self, slot: int) -> IPv4Address:
        return self.first + slot

    def vmid(self, slot: int) -> int:
        return self.first_vmid + slot


def layout_for(site: ProxmoxSettings, name: str, number: int) -> Layout:
    """Computes the layout of the tenant with this name and id, or raises a `LayoutError`."""
    network, granted = site.network, site.grant(name).network
    flat = network.gateway is not None and granted.subnet is None
    if granted.range:
        first, last = granted.range
    else:
        block = granted.subnet or _nth_block(network.cidr, network.prefix, number)
        first, last = block[0], block[-1]
    subnet = granted.subnet or (network.cidr if flat else _nth_block(network.cidr, network.prefix, number))
    layout = Layout(
        first_vmid=site.vmid_base + VMIDS_PER_TENANT * number,
        segment=_segment(network, granted, number),
        flat=flat,
        subnet=subnet,
        gateway=granted.gateway or (network.gateway if flat else None) or subnet[0] + 1,
        first=first,
        size=int(last) - int(first) + 1,
    )
    _check(layout)
    return layout


def _segment(network: SiteNetwork, granted: GrantedNetwork, number: int) -> Segment:
    if granted.vnet:
        return Segment(granted.vnet, zone=granted.zone)
    if network.vnet and not (granted.bridge or granted.vlan):
        return Segment(network.vnet.replace("{id}", str(number)), zone=network.zone)
    derived = None if network.vlan_base is None else network.vlan_base + number
    return Segment(granted.bridge or network.bridge, granted.vlan or derived)


def _nth_block(cidr: IPv4Network, prefix: int, number: int) -> IPv4Network:
    blocks = 2 ** (prefix - cidr.prefixlen)
    if number >= blocks:
        raise LayoutError(
            f"{cidr} holds /{prefix} ranges for ids below {blocks}; choose a lower id, "
            "or grant this tenant a network in fleet.yaml"
        )
    return IPv4Network((int(cidr.network_address) + number * 2 ** (32 - prefix), prefix))


def _check(layout: Layout) -> None:
    span = f"{layout.first}-{layout.last}" if layout.size > 0 else "the range"
    if layout.size < SMALLEST_RANGE:
        raise LayoutError(f"{span} is too small; grant at least {SMALLEST_RANGE} addresses in fleet.yaml")
    if not all(address in layout.subnet for address in (layout.first, layout.last, layout.gateway)):
        raise LayoutError(
            f"{span} and the gateway {layout.gateway} must lie in {layout.subnet}; mend fleet.yaml"
        )
    if layout.vip <= layout.gateway < layout.last:
        raise LayoutError(f"{span} would hand out the gateway {layout.gateway}; choose another id or range")
    if ((segment := layout.segment).vlan or 0) > 4094:
        raise LayoutError(f"this id gives VLAN {segment.vlan}, but 4094 is the highest; choose a lower id")
    if segment.zone and len(segment.bridge) > 8:
        raise LayoutError(f"this id gives {segment}, but a VNet's name has 8 characters; choose a lower id")
