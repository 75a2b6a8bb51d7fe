"""The operator's settings for the CCM and the CSI driver."""

from ipaddress import IPv4Network
from typing import Literal

from pydantic import Field

from tenantry.fleet.schema.values import (
    Image,
    Model,
    Network,
)
from tenantry.sites.controller_pods import ControllerPods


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


class ControllerSettings(ControllerPods):
    provider_id: Literal["default", "capmox"] = "default"
    images: Images = Field(default_factory=Images)
    proxmox_networks: list[Network] = Field(default_factory=list)

    def networks_of(self, host: str) -> list[IPv4Network] | None:
        """Returns the networks that Proxmox is in, or None if only its name is known."""
        address = self.address_of(host)
        return self.proxmox_networks or ([IPv4Network(address)] if address else None)
