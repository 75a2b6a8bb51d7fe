"""A tenant's addresses and VMIDs.

A node has one number, its slot: the offset of its address in the tenant's range, of its address on each
further network, and of its VMID in the tenant's thousand. Stored clusters depend on these offsets, so they
never change.

    0 unused   1 gateway   2 VIP   3-9 control plane   10 to 5/8 workers
    5/8 to 3/4 load balancers   the last quarter static machines   VMID 999 owns the CSI volumes

A gateway elsewhere in the range, a chosen VIP and a chosen load-balancer range leave gaps, and shift nothing.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network

from tenantry.sites.proxmox.network_settings import (
    LONGEST_PREFIX,
    DividedNetwork,
    GrantedBlock,
    SiteNetwork,
    Span,
)
from tenantry.sites.proxmox.settings import ProxmoxSettings

VMIDS_PER_TENANT = 1000
SMALLEST_RANGE = 32
_CONTROL_PLANE_SLOTS = range(3, 10)


class LayoutError(ValueError):
    """The site has no room for this tenant."""


@dataclass(frozen=True)
class Segment:
    """The layer-2 network that a NIC is attached to."""

    bridge: str
    vlan: int | None = None
    # Set if the bridge is an SDN VNet.
    zone: str | None = None
    # None leaves it to Proxmox and Talos.
    mtu: int | None = None

    def __str__(self) -> str:
        if self.zone:
            return f"VNet {self.bridge}"
        return f"VLAN {self.vlan} on {self.bridge}" if self.vlan else f"bridge {self.bridge}"


@dataclass(frozen=True, kw_only=True)
class Block:
    """A tenant's part of one network."""

    segment: Segment
    # Whether other tenants are meant to be on the same subnet.
    flat: bool
    subnet: IPv4Network
    first: IPv4Address
    size: int

    @property
    def last(self) -> IPv4Address:
        return self.first + self.size - 1

    @property
    def has_own_segment(self) -> bool:
        return not self.flat and bool(self.segment.vlan or self.segment.zone)

    @property
    def slot_limit(self) -> int:
        """The first slot that is too high for a node."""
        return min(self.size * 5 // 8, VMIDS_PER_TENANT - 1)

    @property
    def node_addresses(self) -> Span:
        return self.address(_CONTROL_PLANE_SLOTS.start), self.address(self.slot_limit - 1)

    def address(self, slot: int) -> IPv4Address:
        return self.first + slot


@dataclass(frozen=True)
class Nic:
    """One of a VM's further NICs. It is `net{index}` in Proxmox, and `eth{index}` in Talos."""

    index: int
    network: str
    segment: Segment
    address: IPv4Address
    subnet: IPv4Network


@dataclass(frozen=True, kw_only=True)
class Layout(Block):
    """A tenant's block of the site's first network, its VMIDs, and its blocks of the further networks."""

    first_vmid: int
    gateway: IPv4Address
    # Whether its grant names its addresses, so that they do not follow from its id.
    is_granted: bool = False
    chosen_vip: IPv4Address | None = None
    chosen_load_balancers: Span | None = None
    # The further networks that the tenant is granted, by name.
    networks: Mapping[str, Block] = field(default_factory=dict)

    @property
    def vip(self) -> IPv4Address:
        return self.chosen_vip or self._lowest

    @property
    def volume_owner(self) -> int:
        return self.first_vmid + VMIDS_PER_TENANT - 1

    @property
    def own_addresses(self) -> Span:
        """The block's first and last usable address, without those at either end where a gateway may be."""
        return self._lowest, self.last - 1

    @property
    def own_spans(self) -> list[Span]:
        """Every address that the tenant may use on its first network, which is never the gateway."""
        inside = _without(self.own_addresses, [self.gateway])
        first, last = self.own_addresses
        return [*inside, *(each for each in self.chosen_spans if each[0] < first or last < each[1])]

    @property
    def chosen_spans(self) -> list[Span]:
        vip = self.chosen_vip and (self.chosen_vip, self.chosen_vip)
        return [each for each in (vip, self.chosen_load_balancers) if each]

    @property
    def load_balancers(self) -> Span:
        if self.chosen_load_balancers:
            return self.chosen_load_balancers
        usual = self.first + self.size * 5 // 8, self.first + self.size * 3 // 4 - 1
        return max(_without(usual, [self.gateway, self.vip]), key=lambda each: int(each[1]) - int(each[0]))

    @property
    def static_addresses(self) -> Span:
        return self.first + self.size * 3 // 4, self.last - 1

    def owns(self, address: IPv4Address) -> bool:
        return any(first <= address <= last for first, last in self.own_spans)

    def how_to_avoid(self, address: IPv4Address) -> str:
        """Says what to change, so that one of the tenant's addresses is no longer its own."""
        if any(first <= address <= last for first, last in self.chosen_spans):
            return "change `vip` or `loadBalancers` in its grant's `network` in fleet.yaml"
        if self.is_granted:
            return "give it another `range` in its grant's `network` in fleet.yaml"
        return "choose another id"

    def reserved_for(self, address: IPv4Address) -> str | None:
        """Says what the address is, if no machine may have it."""
        first, last = self.load_balancers
        if first <= address <= last:
            return "for load balancers"
        return {self.gateway: "the gateway", self.vip: "the VIP"}.get(address)

    def slots(self, *, control_plane: bool, networks: Iterable[str] = ()) -> Sequence[int]:
        """Returns the slots for a node that has a NIC on each of these further networks."""
        limit = min(block.slot_limit for block in (self, *(self.networks[name] for name in networks)))
        slots = _CONTROL_PLANE_SLOTS if control_plane else range(_CONTROL_PLANE_SLOTS.stop, limit)
        origin = int(self.first)
        gaps = [
            range(int(first) - origin, int(last) - origin + 1)
            for first, last in ((self.gateway, self.gateway), *self.chosen_spans)
        ]
        if not any(gap.start < slots.stop and slots.start < gap.stop for gap in gaps):
            return slots
        return tuple(slot for slot in slots if not any(slot in gap for gap in gaps))

    def has_slot(self, slot: int) -> bool:
        return slot < self.slot_limit and not self.reserved_for(self.address(slot))

    def nics(self, slot: int, networks: Iterable[str]) -> tuple[Nic, ...]:
        """Returns the further NICs of the VM in this slot, whose pool lists these networks."""
        blocks = ((name, self.networks[name]) for name in networks)
        return tuple(
            Nic(index, name, block.segment, block.address(slot), block.subnet)
            for index, (name, block) in enumerate(blocks, 1)
        )

    def vmid(self, slot: int) -> int:
        return self.first_vmid + slot

    @property
    def _lowest(self) -> IPv4Address:
        return usual_vip(self.first, self.gateway)


def usual_vip(first: IPv4Address, gateway: IPv4Address) -> IPv4Address:
    """Returns the VIP of the block that begins at `first`. It changes places with a gateway in its way."""
    return first + (1 if gateway == first + 2 else 2)


def layout_for(site: ProxmoxSettings, name: str, number: int) -> Layout:
    """Computes the layout of the tenant with this name and id, or raises a `LayoutError`."""
    network, grant = site.network, site.grant(name)
    granted = grant.network
    block = _Division(network, granted, name, number).block(is_flat=network.gateway is not None)
    usual_gateway = block.subnet[0] + network.gateway_offset
    further = {
        key: _Division(site.networks[key], own, name, number, key).block(is_flat=site.networks[key].is_flat)
        for key, own in grant.networks.items()
        # One that the site lacks is an error in fleet.yaml.
        if key in site.networks
    }
    layout = Layout(
        **vars(block),
        first_vmid=site.vmid_base + VMIDS_PER_TENANT * number,
        gateway=granted.gateway or (network.gateway if block.flat else None) or usual_gateway,
        is_granted=bool(granted.subnet or granted.range),
        chosen_vip=granted.vip,
        chosen_load_balancers=granted.load_balancers,
        networks=further,
    )
    _check(layout, f"the site's `tenants.{name}.network` in fleet.yaml")
    return layout


@dataclass(frozen=True)
class _Division:
    """Works out one tenant's block of one network."""

    network: DividedNetwork
    granted: GrantedBlock
    tenant: str
    number: int
    # Of a further network.
    name: str | None = None

    def block(self, *, is_flat: bool) -> Block:
        granted = self.granted
        flat = is_flat and granted.subnet is None
        subnet = granted.subnet or (self.network.cidr if flat else self._nth_block(flat=False))
        if granted.range:
            first, last = granted.range
        else:
            whole = self._nth_block(flat=True) if flat else subnet
            first, last = whole[0], whole[-1]
        size = int(last) - int(first) + 1
        if size < SMALLEST_RANGE:
            problem = f"{first}-{last} is too small" if size > 0 else f"{first}-{last} is the wrong way round"
            key = "range" if granted.range else "subnet"
            raise LayoutError(f"{problem}; give at least {SMALLEST_RANGE} addresses as {self._key(key)}")
        if first not in subnet or last not in subnet:
            remedy = f"change it, or give its network as {self._key('subnet')}"
            raise LayoutError(f"{first}-{last} must lie in {subnet}; {remedy}")
        return Block(segment=self._segment(), flat=flat, subnet=subnet, first=first, size=size)

    def _segment(self) -> Segment:
        network, granted = self.network, self.granted
        mtu = granted.mtu or network.mtu
        if granted.vnet:
            return Segment(granted.vnet, zone=granted.zone, mtu=mtu)
        if network.vnet and not (granted.bridge or granted.vlan):
            vnet = network.vnet.replace("{id}", str(self.number))
            if len(vnet) > 8:
                problem = f"this id gives VNet {vnet}, but a VNet's name has 8 characters"
                raise LayoutError(f"{problem}; choose a lower id")
            return Segment(vnet, zone=network.zone, mtu=mtu)
        vlan = granted.vlan or (
            network.vlan if network.vlan_base is None else network.vlan_base + self.number
        )
        if vlan and vlan > 4094:
            problem = f"this id gives VLAN {vlan}, but 4094 is the highest"
            raise LayoutError(f"{problem}; choose a lower id, or give another as {self._key('vlan')}")
        return Segment(granted.bridge or network.bridge, vlan, mtu=mtu)

    def _nth_block(self, *, flat: bool) -> IPv4Network:
        cidr, prefix = self.network.cidr, self.network.prefix
        if self.number >= 2 ** (prefix - cidr.prefixlen):
            raise LayoutError(self._lack_of_room(flat=flat))
        return IPv4Network((int(cidr.network_address) + self.number * 2 ** (32 - prefix), prefix))

    def _lack_of_room(self, *, flat: bool) -> str:
        network = self.network
        cidr, blocks = network.cidr, 2 ** (network.prefix - network.cidr.prefixlen)
        grant = f"give this tenant its addresses as {self._key('range' if flat else 'subnet')}"
        if blocks > 1:
            problem = f"{cidr} holds /{network.prefix} ranges for ids below {blocks}"
            return f"{problem}; choose a lower id, or {grant}"
        # No tenant can have a block yet, so dividing the network anew moves nobody.
        problem = f"{cidr} is a single /{network.prefix} range, and the first range is no tenant's"
        most = 2 ** (LONGEST_PREFIX - cidr.prefixlen)
        if most == 1:
            return f"{problem}; {grant}"
        settings = f"`prefix: {LONGEST_PREFIX}`"
        if isinstance(network, SiteNetwork) and not (flat or network.vnet) and network.vlan_base is None:
            settings += " and, as `gateway`, your router's address"
        where = f"`networks.{self.name}`" if self.name else "`network`"
        ids = f"Then choose an id below {most}" if self.number >= most else f"That serves ids below {most}"
        return f"{problem}; in the site's {where}, set {settings}. {ids}. Or {grant}"

    def _key(self, key: str) -> str:
        block = f"networks.{self.name}" if self.name else "network"
        return f"the site's `tenants.{self.tenant}.{block}.{key}` in fleet.yaml"


def _check(layout: Layout, grant: str) -> None:
    subnet = layout.subnet
    if layout.gateway not in subnet:
        raise LayoutError(f"the gateway {layout.gateway} must lie in {subnet}; change `gateway` in {grant}")
    vip = layout.chosen_vip
    chosen = {"vip": vip and (vip, vip), "loadBalancers": layout.chosen_load_balancers}
    for key, (first, last) in ((key, span) for key, span in chosen.items() if span):
        if not (subnet[0] < first and last < subnet[-1]):
            raise LayoutError(f"`{key}` must lie in {subnet[1]}-{subnet[-2]}; change it in {grant}")
        if first <= layout.gateway <= last:
            raise LayoutError(f"`{key}` would hand out the gateway {layout.gateway}; change it in {grant}")
    if layout.load_balancers[0] <= layout.vip <= layout.load_balancers[1]:
        raise LayoutError(f"`loadBalancers` holds the VIP {layout.vip}; change it or `vip` in {grant}")


def _without(span: Span, addresses: Iterable[IPv4Address]) -> list[Span]:
    """Returns the parts of a range that lie between these addresses."""
    first, last = span
    parts = []
    for gap in sorted({each for each in addresses if first <= each <= last}):
        if first < gap:
            parts.append((first, gap - 1))
        first = gap + 1
    return [*parts, (first, last)] if first <= last else parts
