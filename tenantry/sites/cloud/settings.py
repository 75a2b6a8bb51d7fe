"""The fields of fleet.yaml that every cloud has."""

from abc import abstractmethod
from ipaddress import IPv4Network
from typing import Annotated

from pydantic import AfterValidator, Field

from tenantry.fleet.plan.schematic import PUBLIC_FACTORY
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.fleet.schema.values import Image, Model, Network, Url
from tenantry.sites.controller_pods import ControllerPods

ANYWHERE = IPv4Network("0.0.0.0/0")
# Clouds take these alone, although Python calls other reserved ranges private too.
_RFC_1918 = [IPv4Network(each) for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]


def _is_a_private_network(network: IPv4Network) -> IPv4Network:
    if not (network.is_loopback or any(map(network.subnet_of, _RFC_1918))) or network.prefixlen > 24:
        raise ValueError("must be a private range (RFC 1918) of at least a /24, such as 10.0.0.0/16")
    return network


PrivateNetwork = Annotated[Network, AfterValidator(_is_a_private_network)]


class ControllerImages(Model):
    """Each kind gives the first two their defaults."""

    ccm: Image
    csi: Image
    provisioner: Image = "registry.k8s.io/sig-storage/csi-provisioner:v6.2.0"
    attacher: Image = "registry.k8s.io/sig-storage/csi-attacher:v4.11.0"
    resizer: Image = "registry.k8s.io/sig-storage/csi-resizer:v2.1.0"
    registrar: Image = "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.16.0"
    liveness: Image = "registry.k8s.io/sig-storage/livenessprobe:v2.18.0"


class CloudControllers(ControllerPods):
    images: ControllerImages


class CloudGrant(Model):
    """What the operator gives one tenant, in place of the site's settings."""

    network: PrivateNetwork | None = None
    quota: Quota = Field(default_factory=Quota)


class CloudSettings(SiteSettings):
    has_controllers = True
    has_load_balancers = True

    image_factory: Url = PUBLIC_FACTORY
    quota: Quota = Field(default_factory=Quota)
    controllers: CloudControllers

    @abstractmethod
    def network_of(self, tenant: str) -> IPv4Network:
        """Returns the range in which the tenant's machines have their own addresses."""


class ProjectSettings(CloudSettings):
    """A cloud that has types of server, and gives each tenant a network and a firewall."""

    # A server whose type is no longer granted is resized.
    reboot_keys = ("serverTypes",)

    server_types: list[str] = Field(default_factory=list)
    network: PrivateNetwork = IPv4Network("10.0.0.0/16")
    # A firewall rule holds no more.
    admin_networks: list[Network] = Field(default_factory=lambda: [ANYWHERE], min_length=1, max_length=100)

    @abstractmethod
    def grant(self, tenant: str) -> CloudGrant:
        """Returns the operator's settings for one tenant, which are empty if fleet.yaml has none."""

    def network_of(self, tenant: str) -> IPv4Network:
        return self.grant(tenant).network or self.network

    def quota_of(self, tenant: str) -> Quota:
        return self.quota.overridden_by(self.grant(tenant).quota)

    def allows_type(self, name: str) -> bool:
        return not self.server_types or name in self.server_types
