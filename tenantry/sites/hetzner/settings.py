"""A Hetzner site's fields in fleet.yaml."""

from functools import cache
from ipaddress import IPv4Address
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.secret_templates import SecretTemplate
from tenantry.fleet.schema.tenant_file import Nodes
from tenantry.fleet.schema.values import (
    ApiUrl,
    Image,
    Model,
    Name,
    Network,
    SecretRef,
    Text,
    Url,
    Whole,
    matching,
)
from tenantry.sites.cloud.settings import CloudControllers, CloudGrant, ControllerImages, ProjectSettings

PUBLIC_ENDPOINT = "https://api.hetzner.cloud/v1"

LocationName = Annotated[Text, matching(r"[a-z][a-z0-9]{1,15}", "a location, such as fsn1 for fsn1-dc14")]
TypeName = Annotated[Text, matching(r"[a-z][-a-z0-9]{1,31}", "a type in lower case, such as cx23 or lb11")]
Count = Annotated[Whole, Field(ge=0)]


def _names_the_api_version(url: str) -> str:
    parts = urlsplit(url)
    if not parts.path.endswith("/v1") or parts.query or parts.fragment:
        raise ValueError(f"must be the API's address with its version, such as {PUBLIC_ENDPOINT}")
    return url


class HcloudImages(ControllerImages):
    ccm: Image = "docker.io/hetznercloud/hcloud-cloud-controller-manager:v1.35.0"
    csi: Image = "docker.io/hetznercloud/hcloud-csi-driver:v2.22.1"


class HcloudControllers(CloudControllers):
    images: HcloudImages = Field(default_factory=HcloudImages)


class ProjectLimits(Model):
    """What Hetzner allows in one project. Its API does not tell."""

    servers: Count | None = None
    cores: Count | None = None
    primary_ips: Count | None = None
    load_balancers: Count | None = None


class ProjectGrant(CloudGrant):
    token: SecretRef | None = None
    static: list[Network] = Field(default_factory=list)
    image: Annotated[Whole, Field(ge=1)] | None = None
    project_limits: ProjectLimits = Field(default_factory=ProjectLimits)

    def has_static(self, address: IPv4Address) -> bool:
        return any(address in network for network in self.static)


@cache
def _no_grant() -> ProjectGrant:
    return ProjectGrant()


class HetznerSettings(ProjectSettings):
    hardware_fields = ("location", "server_type")
    connection_keys = ("kind", "endpoint", "token", "tenants.*.token", "imageFactory", "discovery")

    kind: Literal["hetzner"]
    endpoint: Annotated[ApiUrl, AfterValidator(_names_the_api_version)] = PUBLIC_ENDPOINT
    token: SecretTemplate | None = None
    locations: list[LocationName] = Field(min_length=1)
    server_types: list[TypeName] = Field(default_factory=list)
    load_balancer_type: TypeName = "lb11"
    discovery: Url | None = None
    project_limits: ProjectLimits = Field(default_factory=ProjectLimits)
    controllers: HcloudControllers = Field(default_factory=HcloudControllers)
    tenants: dict[Name, ProjectGrant] = Field(default_factory=dict)

    def grant(self, tenant: str) -> ProjectGrant:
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

    def limits_of(self, tenant: str) -> ProjectLimits:
        return self.project_limits.overridden_by(self.grant(tenant).project_limits)

    def location_of(self, pool: Nodes) -> str:
        return pool.location or self.locations[0]
