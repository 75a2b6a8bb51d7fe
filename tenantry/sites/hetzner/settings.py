"""A Hetzner site's fields in fleet.yaml."""

from functools import cache
from ipaddress import IPv4Address, IPv4Network
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from tenantry.fleet.errors import InputError
from tenantry.fleet.plan.schematic import PUBLIC_FACTORY
from tenantry.fleet.schema.secret_templates import SecretTemplate
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import Nodes, Quota
from tenantry.fleet.schema.values import ApiUrl, Model, Name, Network, SecretRef, Text, Url, Whole, matching
from tenantry.sites.controller_pods import ControllerPods, Image

PUBLIC_ENDPOINT = "https://api.hetzner.cloud/v1"
ANYWHERE = IPv4Network("0.0.0.0/0")
# Hetzner takes these alone, although Python calls other reserved ranges private too.
_RFC_1918 = [IPv4Network(each) for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]

LocationName = Annotated[Text, matching(r"[a-z][a-z0-9]{1,15}", "a location, such as fsn1 for fsn1-dc14")]
TypeName = Annotated[Text, matching(r"[a-z][-a-z0-9]{1,31}", "a type in lower case, such as cx23 or lb11")]
Count = Annotated[Whole, Field(ge=0)]


def _names_the_api_version(url: str) -> str:
    parts = urlsplit(url)
    if not parts.path.endswith("/v1") or parts.query or parts.fragment:
        raise ValueError(f"must be the API's address with its version, such as {PUBLIC_ENDPOINT}")
    return url


def _is_a_private_network(network: IPv4Network) -> IPv4Network:
    if not (network.is_loopback or any(map(network.subnet_of, _RFC_1918))) or network.prefixlen > 24:
        raise ValueError("must be a private range (RFC 1918) of at least a /24, such as 10.0.0.0/16")
    return network


PrivateNetwork = Annotated[Network, AfterValidator(_is_a_private_network)]


class HcloudImages(Model):
    ccm: Image = "docker.io/hetznercloud/hcloud-cloud-controller-manager:v1.35.0"
    csi: Image = "docker.io/hetznercloud/hcloud-csi-driver:v2.22.1"
    provisioner: Image = "registry.k8s.io/sig-storage/csi-provisioner:v6.2.0"
    attacher: Image = "registry.k8s.io/sig-storage/csi-attacher:v4.11.0"
    resizer: Image = "registry.k8s.io/sig-storage/csi-resizer:v2.1.0"
    registrar: Image = "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.16.0"
    liveness: Image = "registry.k8s.io/sig-storage/livenessprobe:v2.18.0"


class HcloudControllers(ControllerPods):
    images: HcloudImages = Field(default_factory=HcloudImages)


class ProjectLimits(Model):
    """What Hetzner allows in one project. Its API does not tell."""

    servers: Count | None = None
    cores: Count | None = None
    primary_ips: Count | None = None
    load_balancers: Count | None = None


class ProjectGrant(Model):
    """What the operator gives one tenant, in place of the site's settings."""

    token: SecretRef | None = None
    static: list[Network] = Field(default_factory=list)
    image: Annotated[Whole, Field(ge=1)] | None = None
    network: PrivateNetwork | None = None
    quota: Quota = Field(default_factory=Quota)
    project_limits: ProjectLimits = Field(default_factory=ProjectLimits)

    def has_static(self, address: IPv4Address) -> bool:
        return any(address in network for network in self.static)


@cache
def _no_grant() -> ProjectGrant:
    return ProjectGrant()


class HetznerSettings(SiteSettings):
    has_controllers = True
    has_load_balancers = True
    hardware_fields = ("location", "server_type")
    connection_keys = ("kind", "endpoint", "token", "tenants.*.token", "imageFactory", "discovery")
    # A server whose type is no longer granted is resized.
    reboot_keys = ("serverTypes",)

    kind: Literal["hetzner"]
    endpoint: Annotated[ApiUrl, AfterValidator(_names_the_api_version)] = PUBLIC_ENDPOINT
    token: SecretTemplate | None = None
    locations: list[LocationName] = Field(min_length=1)
    server_types: list[TypeName] = Field(default_factory=list)
    load_balancer_type: TypeName = "lb11"
    image_factory: Url = PUBLIC_FACTORY
    discovery: Url | None = None
    network: PrivateNetwork = IPv4Network("10.0.0.0/16")
    # A firewall rule holds no more.
    admin_networks: list[Network] = Field(default_factory=lambda: [ANYWHERE], min_length=1, max_length=100)
    quota: Quota = Field(default_factory=Quota)
    project_limits: ProjectLimits = Field(default_factory=ProjectLimits)
    controllers: HcloudControllers = Field(default_factory=HcloudControllers)
    tenants: dict[Name, ProjectGrant] = Field(default_factory=dict)

    def grant(self, tenant: str) -> ProjectGrant:
        """Returns the operator's settings for one tenant, which are empty if fleet.yaml has none."""
        return self.tenants.get(tenant) or _no_grant()

    def has_token_for(self, name: str) -> bool:
        return bool(self.grant(name).token or self.token)

    def token_of(self, name: str, tenant_id: int) -> SecretRef:
        """Returns where the token of a tenant's project is."""
        if own := self.grant(name).token:
            return own
        if self.token is None:
            raise InputError(f"fleet.yaml has no token for {name}; set the site's `tenants.{name}.token`.")
        return self.token.of(name, tenant_id)

    def network_of(self, tenant: str) -> IPv4Network:
        return self.grant(tenant).network or self.network

    def quota_of(self, tenant: str) -> Quota:
        return self.quota.overridden_by(self.grant(tenant).quota)

    def limits_of(self, tenant: str) -> ProjectLimits:
        return self.project_limits.overridden_by(self.grant(tenant).project_limits)

    def location_of(self, pool: Nodes) -> str:
        return pool.location or self.locations[0]

    def allows_type(self, name: str) -> bool:
        return not self.server_types or name in self.server_types
