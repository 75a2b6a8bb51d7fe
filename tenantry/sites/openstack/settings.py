"""An OpenStack site's fields in fleet.yaml."""

from functools import cache
from typing import Annotated, Literal

from pydantic import Field

from tenantry.fleet.schema.tenant_file import Nodes
from tenantry.fleet.schema.values import (
    GIB,
    FleetPath,
    Image,
    Model,
    Name,
    SecretRef,
    Size,
    Text,
    Url,
    Whole,
    matching,
)
from tenantry.sites.cloud.settings import CloudControllers, CloudGrant, ControllerImages, ProjectSettings

ObjectName = Annotated[Text, matching(r"\S(.{0,253}\S)?", "a name")]
Prefix = Annotated[Text, matching(r"[-_.A-Za-z0-9]{0,32}", "up to 32 letters, digits and -_.")]


class ProviderImages(ControllerImages):
    ccm: Image = "registry.k8s.io/provider-os/openstack-cloud-controller-manager:v1.36.0"
    csi: Image = "registry.k8s.io/provider-os/cinder-csi-plugin:v1.36.0"


class ProviderControllers(CloudControllers):
    images: ProviderImages = Field(default_factory=ProviderImages)


class ApplicationCredential(Model):
    id: SecretRef
    secret: SecretRef


class Volumes(Model):
    type: ObjectName | None = None
    # For a cloud whose Cinder has other availability zones than its Nova.
    zone: ObjectName | None = None
    # The project's quota.
    count: Annotated[Whole, Field(ge=0)] = 50
    size: Size = 1024 * GIB


class ProjectGrant(CloudGrant):
    # Either of these opens an existing project, which the tenant then uses.
    cloud: ObjectName | None = None
    application_credential: ApplicationCredential | None = None
    volumes: Volumes = Field(default_factory=Volumes)

    @property
    def has_login(self) -> bool:
        return bool(self.cloud or self.application_credential)


@cache
def _no_grant() -> ProjectGrant:
    return ProjectGrant()


class OpenStackSettings(ProjectSettings):
    hardware_fields = ("location", "server_type")
    connection_keys = (
        *("kind", "cloudsFile", "cloud", "authUrl", "applicationCredential", "region", "interface", "caFile"),
        *("tenants.*.cloud", "tenants.*.applicationCredential", "imageFactory", "domain", "projectPrefix"),
    )

    kind: Literal["openstack"]
    clouds_file: FleetPath | None = None
    cloud: ObjectName | None = None
    auth_url: Url | None = None
    application_credential: ApplicationCredential | None = None
    region: ObjectName | None = None
    interface: Literal["public", "internal", "admin"] | None = None
    ca_file: FleetPath | None = None
    # For the projects and users that Tenantry makes.
    domain: ObjectName = "Default"
    project_prefix: Prefix = "tenantry-"
    roles: list[ObjectName] = Field(default_factory=lambda: ["member"], min_length=1)
    external_network: ObjectName | None = None
    # None uses Octavia if the catalog has it.
    octavia: bool | None = None
    load_balancer_provider: ObjectName | None = None
    # Nova's availability zones.
    locations: list[ObjectName] = Field(default_factory=list)
    anti_affinity: Literal["soft", "hard"] = "soft"
    image_import: Literal["upload", "web-download"] = "upload"
    volumes: Volumes = Field(default_factory=Volumes)
    controllers: ProviderControllers = Field(default_factory=ProviderControllers)
    tenants: dict[Name, ProjectGrant] = Field(default_factory=dict)

    @property
    def has_login(self) -> bool:
        return bool(self.cloud or self.application_credential)

    @property
    def keeps_client_addresses(self) -> bool:
        """Whether a load balancer forwards packets, so that the nodes' security group must filter them."""
        return self.load_balancer_provider == "ovn"

    def grant(self, tenant: str) -> ProjectGrant:
        return self.tenants.get(tenant) or _no_grant()

    def project_name_of(self, tenant: str) -> str:
        """Returns the name of the project that Tenantry makes, or nothing for a tenant that is given one."""
        return "" if self.grant(tenant).has_login else f"{self.project_prefix}{tenant}"

    def volumes_of(self, tenant: str) -> Volumes:
        return self.volumes.overridden_by(self.grant(tenant).volumes)

    def location_of(self, pool: Nodes) -> str:
        """Returns nothing if Nova chooses."""
        return pool.location or next(iter(self.locations), "")
