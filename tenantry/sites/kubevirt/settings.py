"""A KubeVirt site's fields in fleet.yaml."""

from ipaddress import IPv4Network
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tenantry.fleet.schema.hosting import EndpointService
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.fleet.schema.values import (
    GIB,
    ApiUrl,
    HostName,
    Image,
    LabelKey,
    LabelValue,
    Model,
    Name,
    Network,
    SecretRef,
    Size,
    Whole,
)
from tenantry.sites.cloud.settings import CloudControllers, CloudSettings, ControllerImages

# Gives our own provider the site's kubeconfig, or the path of its file.
KUBECONFIG_VARIABLE = "TENANTRY_KUBEVIRT_KUBECONFIG"


def _leaves_an_outside(network: IPv4Network) -> IPv4Network:
    if network.prefixlen == 0:
        raise ValueError("the VMs could reach no registry; list only the host cluster's own ranges")
    return network


Count = Annotated[Whole, Field(ge=0, le=10_000)]
ClosedNetwork = Annotated[Network, AfterValidator(_leaves_an_outside)]
StorageClasses = Annotated[list[HostName], Field(max_length=16)]


class HostCluster(Model):
    pod_subnet: ClosedNetwork
    service_subnet: ClosedNetwork
    # Those of its nodes and its load balancers.
    networks: list[ClosedNetwork] = Field(min_length=1, max_length=64)

    @property
    def ranges(self) -> list[IPv4Network]:
        return list(dict.fromkeys([self.pod_subnet, self.service_subnet, *self.networks]))


class TalosService(EndpointService):
    type: Literal["LoadBalancer", "ClusterIP"] = "LoadBalancer"


class Allowance(Model):
    """What a tenant's controllers may make in the host cluster."""

    load_balancers: Count = 2
    volumes: Count = 50
    storage: Size = 100 * GIB


class KubeVirtImages(ControllerImages):
    ccm: Image = "quay.io/kubevirt/kubevirt-cloud-controller-manager:v0.6.0"
    # Upstream tags no release.
    csi: Image = "quay.io/kubevirt/kubevirt-csi-driver:latest"


class KubeVirtControllers(CloudControllers):
    images: KubeVirtImages = Field(default_factory=KubeVirtImages)


class NamespaceGrant(Model):
    """What the operator gives one tenant, in place of the site's settings."""

    quota: Quota = Field(default_factory=Quota)
    allowance: Allowance = Field(default_factory=Allowance)
    volume_classes: StorageClasses | None = None
    adopt_volumes: bool = False


class KubeVirtSettings(CloudSettings):
    is_hosted_by_default = True
    connection_keys = ("kind", "kubeconfig", "endpoint", "imageFactory")

    kind: Literal["kubevirt"]
    kubeconfig: SecretRef
    endpoint: ApiUrl | None = None
    host_cluster: HostCluster
    reachable: list[Network] = Field(default_factory=list, max_length=64)
    disk_class: HostName | None = None
    volume_classes: StorageClasses = Field(default_factory=list)
    talos_service: TalosService = Field(default_factory=TalosService)
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    allowance: Allowance = Field(default_factory=Allowance)
    controllers: KubeVirtControllers = Field(default_factory=KubeVirtControllers)
    tenants: dict[Name, NamespaceGrant] = Field(default_factory=dict)

    def grant(self, tenant: str) -> NamespaceGrant:
        return self.tenants.get(tenant) or NamespaceGrant()

    def network_of(self, tenant: str) -> IPv4Network:
        return self.host_cluster.pod_subnet

    def quota_of(self, tenant: str) -> Quota:
        return self.quota.overridden_by(self.grant(tenant).quota)

    def allowance_of(self, tenant: str) -> Allowance:
        return self.allowance.overridden_by(self.grant(tenant).allowance)

    def volume_classes_of(self, tenant: str) -> list[str]:
        own = self.grant(tenant).volume_classes
        return list(dict.fromkeys(self.volume_classes if own is None else own))

    def offers_csi(self, tenant: str) -> bool:
        return bool(self.volume_classes_of(tenant))
