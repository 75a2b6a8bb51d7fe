"""`management.autoscaler` in fleet.yaml: how the management cluster runs tenants' cluster-autoscalers."""

import re
from contextlib import suppress
from ipaddress import IPv4Address
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PlainValidator

from tenantry.fleet.findings import quoted
from tenantry.fleet.schema.tenant_file import Taint
from tenantry.fleet.schema.values import (
    DNS_NAME,
    MIB,
    LabelKey,
    LabelValue,
    Model,
    Release,
    Seconds,
    Size,
    Text,
    matching,
    source_text,
)

# The port on which the controller's chart serves the autoscalers.
CONTROLLER_PORT = 8471
# Upstream's newest patch release for each minor of Kubernetes 1.
_PATCHES = {30: 7, 31: 5, 32: 7, 33: 6, 34: 5, 35: 2, 36: 1}


class ControllerAddress(NamedTuple):
    host: str
    port: int

    @property
    def ip(self) -> IPv4Address | None:
        with suppress(ValueError):
            return IPv4Address(self.host)
        return None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def _controller_address(value: Any) -> ControllerAddress:
    text = source_text(value)
    example = f"such as tenantry.tenantry.svc.cluster.local:{CONTROLLER_PORT}"
    host, _, port = text.lower().rpartition(":")
    is_port = re.fullmatch(r"[1-9][0-9]{0,4}", port) and int(port) < 65536
    if not (is_port and len(host) < 254 and re.fullmatch(DNS_NAME, host)):
        raise ValueError(f"{quoted(text)} is not a host name or IPv4 address with a port, {example}")
    address = ControllerAddress(host, int(port))
    if host.rpartition(".")[2].isdecimal() and not address.ip:
        raise ValueError(f"{quoted(host)} is not an IPv4 address")
    if address.ip and address.ip.is_unspecified:
        raise ValueError(
            f"{quoted(host)} is where the controller listens; write where pods reach it, {example}"
        )
    if "." not in host or host.endswith(".svc"):
        # It becomes the target of a CNAME, to which no search domain is added.
        raise ValueError(f"{quoted(host)} is not a full name; write it with its whole domain, {example}")
    return address


Repository = Annotated[
    Text,
    matching(
        r"([a-z0-9][-.a-z0-9]*(:[0-9]+)?/)?[a-z0-9][-_./a-z0-9]*",
        "an image without a tag; the tag follows each tenant's Kubernetes, and `tags` overrides it",
    ),
]
Minor = Annotated[Text, matching(r"1\.[0-9]{2,3}", 'a minor version of Kubernetes, such as "1.34"')]
Tag = Annotated[Text, matching(r"\w[-.\w]{0,127}(@sha256:[0-9a-f]{64})?", "a tag such as v1.34.5")]


class Autoscaler(Model):
    address: Annotated[ControllerAddress, PlainValidator(_controller_address, json_schema_input_type=str)]
    image: Repository = "registry.k8s.io/autoscaling/cluster-autoscaler"
    tags: dict[Minor, Tag] = Field(default_factory=dict)
    scan_interval: Seconds = 10
    scale_down_unneeded_time: Seconds = 10 * 60
    scale_down_delay_after_add: Seconds = 10 * 60
    # Twice upstream's, since a new node may first wait for another run of its tenant.
    max_node_provision_time: Seconds = 30 * 60
    memory: Annotated[Size, Field(ge=128 * MIB)] = 512 * MIB
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    tolerations: list[Taint] = Field(default_factory=list)

    def image_for(self, kubernetes: Release) -> str:
        """Upstream builds each minor with that Kubernetes's scheduler, and supports no other pairing."""
        minor = f"{kubernetes.major}.{kubernetes.minor}"
        return f"{self.image}:{self.tags.get(minor) or f'v{minor}.{_PATCHES.get(kubernetes.minor, 0)}'}"
