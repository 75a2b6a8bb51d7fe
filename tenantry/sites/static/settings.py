"""A static site's fields in fleet.yaml. The site has no API, so the operator says whose each machine is."""

from ipaddress import IPv4Address
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import (
    Address,
    AddressRange,
    Model,
    Name,
    Network,
    Text,
    Url,
    matching,
)

Span = tuple[IPv4Address, IPv4Address]


class Allotment(Model):
    subnet: Network
    machines: AddressRange
    # A tenant whose control plane is hosted needs none.
    vip: Address | None = None
    link: Annotated[Text, matching(r"[a-z][-.a-z0-9]{1,14}", "a network interface such as enp1s0")]
    # If it is set, Tenantry gives each machine its address on `link`, in place of DHCP.
    gateway: Address | None = Field(default=None, exclude_if=lambda value: value is None)
    load_balancers: AddressRange | None = None

    @property
    def spans(self) -> dict[str, Span]:
        vip = (self.vip, self.vip) if self.vip else None
        named = {"machines": self.machines, "vip": vip, "loadBalancers": self.load_balancers}
        return {name: span for name, span in named.items() if span}

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.gateway and self.gateway not in self.subnet:
            raise ValueError(f"`gateway` must lie in {self.subnet}")
        if self.gateway and (
            within := [n for n, span in self.spans.items() if span[0] <= self.gateway <= span[1]]
        ):
            raise ValueError(f"`gateway` is among the addresses of `{within[0]}`; move those")
        end = None
        for name, (first, last) in sorted(self.spans.items(), key=lambda pair: pair[1]):
            if not (first <= last and first in self.subnet and last in self.subnet):
                raise ValueError(f"`{name}` must lie in {self.subnet}, from low to high")
            if end and first <= end:
                raise ValueError(f"`{name}` overlaps another of its ranges; move it")
            end = last
        return self


class StaticSettings(SiteSettings):
    connection_keys = ("kind", "imageFactory")

    kind: Literal["static"]
    image_factory: Url = "https://factory.talos.dev"
    tenants: dict[Name, Allotment] = Field(default_factory=dict)
