"""`management.hosting` in fleet.yaml: how the management cluster runs tenants' control planes."""

from typing import Annotated

from pydantic import Field

from tenantry.fleet.schema.access import IssuerUrl
from tenantry.fleet.schema.secrets import Grantees
from tenantry.fleet.schema.values import (
    GIB,
    Address,
    HostName,
    Image,
    LabelKey,
    LabelValue,
    Model,
    Name,
    Network,
    Size,
    Text,
    Whole,
)


class Granted(Model):
    tenants: Grantees = "all"

    def covers(self, tenant: str) -> bool:
        return self.tenants == "all" or tenant in self.tenants


class GrantedIssuer(Granted):
    """An OIDC issuer that hosted API servers may dial, and the networks in which they find it."""

    url: IssuerUrl
    networks: Annotated[list[Network], Field(min_length=1, max_length=32)]


class LargestServer(Model):
    cpu: Annotated[Whole, Field(ge=1)] = 4
    memory: Size = 8 * GIB


class EndpointService(Model):
    annotations: dict[LabelKey, Text] = Field(default_factory=dict)
    load_balancer_class: LabelKey | None = None
    source_ranges: list[Network] = Field(default_factory=list, max_length=64)


class Hosting(Granted):
    image: Image
    storage_class: HostName | None = None
    volume_size: Annotated[Size, Field(ge=GIB)] = 8 * GIB
    most: LargestServer = Field(default_factory=LargestServer)
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    service: EndpointService = Field(default_factory=EndpointService)
    addresses: dict[Name, Address] = Field(default_factory=dict)
    oidc_issuers: list[GrantedIssuer] = Field(default_factory=list, max_length=16)

    def issuer_for(self, tenant: str, url: str) -> GrantedIssuer | None:
        return next((each for each in self.oidc_issuers if each.url == url and each.covers(tenant)), None)
