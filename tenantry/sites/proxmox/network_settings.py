"""The fields of a Proxmox site's networks and firewall."""

from ipaddress import IPv4Network
from typing import Annotated, Self

from pydantic import Field, model_validator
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
)

Bridge = Annotated[Text, matching(r"[A-Za-z][_A-Za-z0-9]{1,14}", "a bridge such as vmbr0")]
Vlan = Annotated[Whole, Field(ge=1, le=4094)]
SdnId = Annotated[Text, matching(r"[A-Za-z][A-Za-z0-9]{1,7}", "an SDN id of 2 to 8 letters and digits")]
VnetPattern = Annotated[
    Text, matching(r"[A-Za-z][A-Za-z0-9]{0,6}\{id\}", "a VNet's name with {id}, such as t{id}")
]
Networks = Annotated[list[Network], one_or_more(Network)]

_PRIVATE_NETWORKS = ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16")


def _check_vnet(network: Model, excluded: tuple[str, ...]) -> None:
    given = network.model_fields_set
    if len(given & {"zone", "vnet"}) == 1:
        raise ValueError("`vnet` and `zone` go together; give both")
    if "vnet" in given and (stray := sorted(given & {*excluded})):
        raise ValueError(f"a VNet takes no `{to_camel(stray[0])}`; remove one")


class SiteNetwork(Model):
    bridge: Bridge = "vmbr0"
    cidr: Network
    prefix: Annotated[Whole, Field(ge=16, le=27)] = 24
    vlan_base: Annotated[Whole, Field(ge=0, le=4093)] | None = None
    gateway: Address | None = None
    zone: SdnId | None = None
    vnet: VnetPattern | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        _check_vnet(self, ("bridge", "vlan_base", "gateway"))
        if self.prefix < self.cidr.prefixlen:
            raise ValueError(f"a /{self.prefix} does not fit in {self.cidr}; raise `prefix`")
        if self.gateway and self.gateway not in self.cidr:
            raise ValueError(f"the gateway {self.gateway} is outside {self.cidr}")
        if self.gateway and self.vlan_base is not None:
            raise ValueError("`gateway` makes this one flat LAN, which has no `vlanBase`; remove one")
        return self


class GrantedNetwork(Model):
    bridge: Bridge | None = None
    vlan: Vlan | None = None
    subnet: Network | None = None
    gateway: Address | None = None
    range: AddressRange | None = None
    zone: SdnId | None = None
    vnet: SdnId | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        _check_vnet(self, ("bridge", "vlan"))
        return self


class SiteFirewall(Openings):
    """Its `ingress` and `egress` are exceptions to the isolation."""

    isolate: bool = False
    blocked: Networks = Field(default_factory=lambda: list(map(IPv4Network, _PRIVATE_NETWORKS)))
    admins: Networks = Field(default_factory=list)
    management_tenant: Name | None = None
