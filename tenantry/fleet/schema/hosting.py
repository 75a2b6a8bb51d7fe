"""`management.hosting` in fleet.yaml: how the management cluster runs tenants' control planes."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field

from tenantry.fleet.schema.access import IssuerUrl
from tenantry.fleet.schema.secrets import Grantees
from tenantry.fleet.schema.tenant_file import Taint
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
    matching,
)

Certificates = Annotated[
    Text,
    matching(
        r"(-----BEGIN CERTIFICATE-----\n[A-Za-z0-9+/=\n]+-----END CERTIFICATE-----\n?)+",
        "one or more certificates in PEM",
    ),
]


class Granted(Model):
    tenants: Grantees = "all"

    def covers(self, tenant: str) -> bool:
        return self.tenants == "all" or tenant in self.tenants


class GrantedIssuer(Granted):
    """An OIDC issuer that hosted API servers may dial, and the networks in which they find it."""

    url: IssuerUrl
    networks: Annotated[list[Network], Field(min_length=1, max_length=32)]
    certificate_authority: Certificates | None = None

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or 443


class LargestServer(Model):
    cpu: Annotated[Whole, Field(ge=1)] = 4
    memory: Size = 8 * GIB


class EndpointService(Model):
    annotations: dict[LabelKey, Text] = Field(default_factory=dict)
    load_balancer_class: LabelKey | None = None
    source_ranges: list[Network] = Field(default_factory=list, max_length=64)


class UpstreamImages(Model):
    # Where kube-apiserver, kube-controller-manager and kube-scheduler are. The tenant's version is their tag.
    kubernetes_repository: Image = "registry.k8s.io"
    # That of Talos 1.12, so that a snapshot moves between machines and pods.
    etcd: Image = "registry.k8s.io/etcd:v3.6.8"
    konnectivity_server: Image = "registry.k8s.io/kas-network-proxy/proxy-server:v0.36.0"
    konnectivity_agent: Image = "registry.k8s.io/kas-network-proxy/proxy-agent:v0.36.0"


class Hosting(Granted):
    image: Image
    images: UpstreamImages = Field(default_factory=UpstreamImages)
    # The tenant that is the management cluster, if one is.
    management_tenant: Name | None = None
    storage_class: HostName | None = None
    volume_size: Annotated[Size, Field(ge=GIB)] = 8 * GIB
    most: LargestServer = Field(default_factory=LargestServer)
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    tolerations: list[Taint] = Field(default_factory=list)
    dns_networks: list[Network] = Field(default_factory=list, max_length=8)
    service: EndpointService = Field(default_factory=EndpointService)
    addresses: dict[Name, Address] = Field(default_factory=dict)
    oidc_issuers: list[GrantedIssuer] = Field(default_factory=list, max_length=16)

    def issuer_for(self, tenant: str, url: str) -> GrantedIssuer | None:
        return next((each for each in self.oidc_issuers if each.url == url and each.covers(tenant)), None)
