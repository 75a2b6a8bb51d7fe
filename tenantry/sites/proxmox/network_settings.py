"""The fields of a Proxmox site's networks and firewall."""

from ipaddress import IPv4Address, IPv4Network
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from tenantry.fleet.schema.firewall import Openings
from tenantry.fleet.schema.values import (
    Address,
    AddressRange,
    Model,
    Name,
    Network,
    Text,
    Whole,
    matching,
    one_or_more,
    source_text,
)

Bridge = Annotated[Text, matching(r"[A-Za-z][_A-Za-z0-9]{1,14}", "a bridge such as vmbr0")]
Vlan = Annotated[Whole, Field(ge=1, le=4094)]
SdnId = Annotated[Text, matching(r"[A-Za-z][A-Za-z0-9]{1,7}", "an SDN id of 2 to 8 letters and digits")]
VnetPattern = Annotated[
    Text, matching(r"[A-Za-z][A-Za-z0-9]{0,6}\{id\}", "a VNet's name with {id}, such as t{id}")
]
Networks = Annotated[list[Network], one_or_more(Network)]
# From the least that IPv6 allows, to the most that Proxmox does.
Mtu = Annotated[Whole, Field(ge=1280, le=65520)]
# A first and a last address.
Span = tuple[IPv4Address, IPv4Address]

LONGEST_PREFIX = 27
_PRIVATE_NETWORKS = ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16")


def _check_vnet(network: Model, excluded: tuple[str, ...]) -> None:
    given = network.model_fields_set
    if len(given & {"zone", "vnet"}) == 1:
        raise ValueError("`vnet` and `zone` go together; give both")
    if "vnet" in given and (stray := sorted(given & {*excluded})):
        raise ValueError(f"a VNet takes no `{to_camel(stray[0])}`; remove one")


class DividedNetwork(Model):
    """A network of the site, of which each tenant gets the block that its id picks."""

    bridge: Bridge = "vmbr0"
    cidr: Network
    prefix: Annotated[Whole, Field(ge=16, le=LONGEST_PREFIX)] = 24
    vlan: Vlan | None = None
    vlan_base: Annotated[Whole, Field(ge=0, le=4093)] | None = None
    zone: SdnId | None = None
    vnet: VnetPattern | None = None
    mtu: Mtu | None = None

    @model_validator(mode="after")
    def _can_be_divided(self) -> Self:
        _check_vnet(self, ("bridge", "vlan", "vlan_base", "gateway"))
        if self.cidr.prefixlen > LONGEST_PREFIX:
            raise ValueError(f"{self.cidr} is too small; give a `cidr` of /{LONGEST_PREFIX} or larger")
        if self.prefix < self.cidr.prefixlen:
            raise ValueError(f"a /{self.prefix} does not fit in {self.cidr}; set `prefix: {LONGEST_PREFIX}`")
        if self.vlan and self.vlan_base is not None:
            raise ValueError("`vlan` is for all tenants, and `vlanBase` gives each its own; remove one")
        return self


class SiteNetwork(DividedNetwork):
    gateway: Address | None = None
    gateway_offset: Annotated[Whole, Field(ge=1)] = 1

    @model_validator(mode="after")
    def _has_a_gateway(self) -> Self:
        if self.gateway and self.gateway not in self.cidr:
            raise ValueError(f"the gateway {self.gateway} is outside {self.cidr}")
        if self.gateway and self.vlan_base is not None:
            raise ValueError(
                "`gateway` makes this one flat LAN, which has no `vlanBase`; remove one. "
                "`gatewayOffset` says where each VLAN has its gateway"
            )
        if self.gateway and "gateway_offset" in self.model_fields_set:
            raise ValueError("a flat LAN has one `gateway`, and no `gatewayOffset`; remove one")
        if self.gateway_offset > (highest := 2 ** (32 - self.prefix) - 2):
            raise ValueError(f"`gatewayOffset` must be at most {highest} in a /{self.prefix}")
        if self.vlan and not self.gateway:
            raise ValueError("`vlan` makes this one flat LAN; add its `gateway`, or use `vlanBase` instead")
        return self


class FurtherNetwork(DividedNetwork):
    """A network for the NICs after a VM's first. Nothing is routed over it, so it has no gateway."""

    firewall: Openings = Field(default_factory=Openings)

    @property
    def is_flat(self) -> bool:
        return self.vlan_base is None and self.vnet is None


class GrantedBlock(Model):
    """What one tenant gets of a network, in place of what its id picks."""

    bridge: Bridge | None = None
    vlan: Vlan | None = None
    subnet: Network | None = None
    range: AddressRange | None = None
    zone: SdnId | None = None
    vnet: SdnId | None = None
    mtu: Mtu | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        _check_vnet(self, ("bridge", "vlan"))
        return self


class GrantedNetwork(GrantedBlock):
    gateway: Address | None = None
    vip: Address | None = None
    load_balancers: AddressRange | None = None

    @field_validator("load_balancers")
    @classmethod
    def _ascends(cls, addresses: Span | None) -> Span | None:
        if addresses and addresses[0] > addresses[1]:
            raise ValueError(f"the lower address comes first; write {addresses[1]}-{addresses[0]}")
        return addresses


def _by_name(value: Any) -> Any:
    """Reads a list of names as grants that leave everything to the tenant's id."""
    if isinstance(value, dict):
        return value
    return {source_text(name): {} for name in (value if isinstance(value, list) else [value])}


GrantedNetworks = Annotated[
    dict[Name, GrantedBlock],
    BeforeValidator(_by_name, json_schema_input_type=Name | list[Name] | dict[Name, GrantedBlock]),
]


class SiteFirewall(Openings):
    """Its `ingress` and `egress` are exceptions to the isolation."""

    isolate: bool = False
    blocked: Networks = Field(default_factory=lambda: list(map(IPv4Network, _PRIVATE_NETWORKS)))
    admins: Networks = Field(default_factory=list)
    management_tenant: Name | None = None
