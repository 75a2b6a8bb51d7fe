"""Firewall rules as the files give them: each lets some traffic through."""

import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from tenantry.fleet.schema.values import Model, Network, one_or_more, parsed

# Proxmox accepts no more port numbers in one rule.
_MAX_PORT_NUMBERS = 15


class Ports(NamedTuple):
    first: int
    last: int


def _ports(text: str) -> Ports:
    found = re.fullmatch(r"([1-9][0-9]{0,4})(?: ?- ?([1-9][0-9]{0,4}))?", text)
    if not (found and int(found[1]) <= int(found[2] or found[1]) <= 65535):
        raise ValueError(text)
    return Ports(int(found[1]), int(found[2] or found[1]))


def lower_case(value: object) -> object:
    """Accepts a protocol in either case, because Kubernetes writes TCP."""
    return value.lower() if isinstance(value, str) else value


PortRange = Annotated[Ports, parsed(_ports, "a port or a range, such as 443 or 30000-32767", str | int)]


class Opening(Model):
    cidr: Annotated[list[Network], Field(min_length=1, max_length=20), one_or_more(Network)]
    ports: Annotated[list[PortRange], Field(min_length=1), one_or_more(PortRange)] | None = None
    protocol: Annotated[Literal["tcp", "udp", "icmp"], BeforeValidator(lower_case)] | None = None

    @model_validator(mode="after")
    def _fits_one_rule(self) -> Self:
        if self.ports and self.protocol == "icmp":
            raise ValueError("icmp has no ports; remove `ports`")
        if sum(len({*each}) for each in self.ports or ()) > _MAX_PORT_NUMBERS:
            raise ValueError(
                f"a rule holds {_MAX_PORT_NUMBERS} port numbers, a range counting as two; split it"
            )
        return self


class Openings(Model):
    ingress: Annotated[list[Opening], Field(max_length=32)] | None = None
    egress: Annotated[list[Opening], Field(max_length=32)] | None = None

    @property
    def has_rules(self) -> bool:
        return self.ingress is not None or self.egress is not None
