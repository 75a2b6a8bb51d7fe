"""A tenant's named load balancers. Each port goes to the nodes of chosen pools."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tenantry.fleet.schema.firewall import lower_case
from tenantry.fleet.schema.values import DNS_LABEL, Model, Name, Port, Text, matching, one_or_more

DnsLabel = Annotated[Text, matching(DNS_LABEL, "one DNS label, such as www")]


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
