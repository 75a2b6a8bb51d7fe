"""A tenant's named load balancers. Each port goes to the nodes of chosen pools."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tenantry.fleet.schema.firewall import lower_case
from tenantry.fleet.schema.values import Model, Name, Text, Whole, matching, one_or_more

Port = Annotated[Whole, Field(ge=1, le=65535)]
DnsLabel = Annotated[Text, matching(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "one DNS label, such as www")]


class ListenerPort(Model):
    port: Port
    target_port: Port | None = None
    protocol: Annotated[Literal["tcp", "udp"], BeforeValidator(lower_case)] = "tcp"
    pools: Annotated[list[Name], Field(min_length=1, max_length=64), one_or_more(Name)]
    proxy_protocol: bool = False

    @property
    def node_port(self) -> int:
        return self.target_port or self.port


class Listener(Model):
    # Its label in DNS. The default is the listener's key.
    name: DnsLabel | None = None
    ports: list[ListenerPort] = Field(min_length=1, max_length=30)
