"""The operator's settings for the CCM and the CSI driver."""

from ipaddress import IPv4Address, IPv4Network
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tenantry.fleet.plan.external_services import address_in
from tenantry.fleet.schema.tenant_file import Taint
from tenantry.fleet.schema.values import (
    Address,
    HostName,
    LabelKey,
    LabelValue,
    Model,
    Network,
    Text,
    matching,
)

Image = Annotated[Text, matching(r"[a-z0-9][-_./:@A-Za-z0-9]*", "a container image")]
Amounts = dict[
    Literal["cpu", "memory", "ephemeral-storage"],
    Annotated[Text, matching(r"[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?", "a quantity such as 100m or 128Mi")],
]


class Images(Model):
    # The sidecars are those that the CSI driver's own chart pairs with this version.
    ccm: Image = "ghcr.io/sergelogvinov/proxmox-cloud-controller-manager:v0.13.1"
    csi_controller: Image = "ghcr.io/sergelogvinov/proxmox-csi-controller:v0.19.1"
    csi_node: Image = "ghcr.io/sergelogvinov/proxmox-csi-node:v0.19.1"
    provisioner: Image = "registry.k8s.io/sig-storage/csi-provisioner:v5.3.0"
    attacher: Image = "registry.k8s.io/sig-storage/csi-attacher:v4.10.0"
    resizer: Image = "registry.k8s.io/sig-storage/csi-resizer:v1.14.0"
    registrar: Image = "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.15.0"
    liveness: Image = "registry.k8s.io/sig-storage/livenessprobe:v2.16.0"
    # Runs only on a site with several endpoints.
    proxy: Image = "docker.io/library/haproxy:3.2.4-alpine"


class Resources(Model):
    requests: Amounts = Field(default_factory=dict)
    limits: Amounts = Field(default_factory=dict)

    def with_defaults(self) -> dict[str, dict[str, str]]:
        """Returns the requests and limits with their defaults.

        Memory is always capped, because a tenant decides how many objects its controllers load.
        """
        requests, limits = (
            {str(k): v for k, v in self.requests.items()},
            {str(k): v for k, v in self.limits.items()},
        )
        limits.setdefault("memory", max("256Mi", requests.get("memory", "0"), key=_parse_quantity))
        for name, default in (("cpu", "10m"), ("memory", "32Mi")):
            requests.setdefault(name, min(default, limits.get(name, default), key=_parse_quantity))
        return {"requests": requests, "limits": limits}


def _parse_quantity(quantity: str) -> float:
    number = quantity.rstrip("mkKMGTi")
    unit = quantity.removeprefix(number)
    power = -1 if unit == "m" else " KMGT".index(unit[:1].upper() or " ")
    return float(number) * float(1024 if unit.endswith("i") else 1000) ** power


class ControllerSettings(Model):
    provider_id: Literal["default", "capmox"] = "default"
    images: Images = Field(default_factory=Images)
    resources: Resources = Field(default_factory=Resources)
    dns_policy: Literal["ClusterFirst", "Default", "None"] = "ClusterFirst"
    nameservers: list[Address] = Field(default_factory=list, max_length=3)
    host_aliases: dict[HostName, Address] = Field(default_factory=dict)
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    tolerations: list[Taint] = Field(default_factory=list)
    proxmox_networks: list[Network] = Field(default_factory=list)

    @model_validator(mode="after")
    def _can_resolve(self) -> Self:
        if self.dns_policy == "None" and not self.nameservers:
            raise ValueError("`dnsPolicy: None` needs `nameservers`")
        return self

    def address_of(self, host: str) -> IPv4Address | None:
        """Returns the address at which the pods dial this host, if the file tells."""
        return self.host_aliases.get(host) or address_in(host)

    def networks_of(self, host: str) -> list[IPv4Network] | None:
        """Returns the networks that Proxmox is in, or None if only its name is known."""
        address = self.address_of(host)
        return self.proxmox_networks or ([IPv4Network(address)] if address else None)
