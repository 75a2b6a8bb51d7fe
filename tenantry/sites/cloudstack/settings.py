"""A CloudStack site's fields in fleet.yaml."""

from functools import cache
from ipaddress import IPv4Network
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from tenantry.fleet.schema.values import (
    GIB,
    ApiUrl,
    FleetPath,
    Image,
    Model,
    Name,
    SecretRef,
    Size,
    Text,
    Whole,
    matching,
)
from tenantry.sites.cloud.settings import (
    CloudControllers,
    CloudGrant,
    ControllerImages,
    PrivateNetwork,
    ProjectSettings,
)

EXAMPLE_ENDPOINT = "https://cloud.example.com/client/api"

ObjectName = Annotated[
    Text, matching(r'[^\s"\\]([^\n\r\t"\\]{0,253}[^\s"\\])?', "a name that CloudStack has")
]


def _names_the_api(url: str) -> str:
    parts = urlsplit(url)
    if parts.path in ("", "/client") or parts.query or parts.fragment:
        raise ValueError(f"must be the API's address with its path, such as {EXAMPLE_ENDPOINT}")
    return url


class CloudStackImages(ControllerImages):
    # From 1.2.0 on, it starts with a call that only a root admin may make.
    ccm: Image = "docker.io/apache/cloudstack-kubernetes-provider:v1.1.0"
    csi: Image = "ghcr.io/cloudstack/cloudstack-csi-driver:3.0.0"


class CloudStackControllers(CloudControllers):
    images: CloudStackImages = Field(default_factory=CloudStackImages)


class VolumeLimits(Model):
    """The room that a project's limits leave for the tenant's volumes."""

    count: Annotated[Whole, Field(ge=0)] = 50
    size: Size = 500 * GIB


class KeyPair(Model):
    api_key: SecretRef
    secret_key: SecretRef


class ControllerKeys(Model):
    ccm: KeyPair | None = None
    csi: KeyPair | None = None
    csi_node: KeyPair | None = None

    def by_role(self) -> dict[str, KeyPair]:
        return {name.replace("_", "-"): pair for name, pair in self if pair}


class ProjectGrant(CloudGrant):
    # One that exists, in place of one that Tenantry makes. Tenantry then makes no accounts either.
    project: ObjectName | None = None
    keys: ControllerKeys = Field(default_factory=ControllerKeys)
    csi_node_key: bool | None = None
    adopt_volumes: bool = False
    volumes: VolumeLimits = Field(default_factory=VolumeLimits)

    @model_validator(mode="after")
    def _fits_its_project(self) -> Self:
        if self.keys.by_role() and not self.project:
            raise ValueError(
                "Tenantry makes the keys of a project that it makes; remove `keys`, or set `project`"
            )
        if self.project and self.volumes.model_fields_set:
            raise ValueError("Tenantry sets no limits on an existing `project`; remove `volumes`")
        return self


@cache
def _no_grant() -> ProjectGrant:
    return ProjectGrant()


class CloudStackSettings(ProjectSettings):
    hardware_fields = ("server_type",)
    connection_keys = (
        *("kind", "endpoint", "apiKey", "secretKey", "caFile", "imageFactory"),
        *("tenants.*.project", "tenants.*.keys"),
    )

    kind: Literal["cloudstack"]
    endpoint: Annotated[ApiUrl, AfterValidator(_names_the_api)]
    api_key: SecretRef
    secret_key: SecretRef
    ca_file: FleetPath | None = None
    zone: ObjectName
    # By default, CloudStack lets only a root admin make a larger one.
    network: PrivateNetwork = IPv4Network("10.0.0.0/22")
    network_offering: ObjectName = "DefaultIsolatedNetworkOfferingWithSourceNatService"
    disk_offering: ObjectName = "Custom"
    server_types: list[ObjectName] = Field(default_factory=list)
    csi_node_key: bool = False
    volumes: VolumeLimits = Field(default_factory=VolumeLimits)
    # The global setting vm.userdata.max.length, which only a root admin can read.
    user_data_limit: Annotated[Whole, Field(ge=1, le=2**20)] = 32768
    controllers: CloudStackControllers = Field(default_factory=CloudStackControllers)
    tenants: dict[Name, ProjectGrant] = Field(default_factory=dict)

    def grant(self, tenant: str) -> ProjectGrant:
        return self.tenants.get(tenant) or _no_grant()

    def offers_csi(self, tenant: str) -> bool:
        own = self.grant(tenant).csi_node_key
        return self.csi_node_key if own is None else own

    def volumes_of(self, tenant: str) -> VolumeLimits:
        return self.volumes.overridden_by(self.grant(tenant).volumes)
