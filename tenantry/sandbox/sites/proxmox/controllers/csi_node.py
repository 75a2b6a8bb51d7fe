"""The Proxmox CSI node plugin, which never calls Proxmox."""

import re
from dataclasses import dataclass

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import CORE, Json, KubernetesError
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.sites.proxmox.controllers.csi_controller import DRIVER, REGION, ZONE
from tenantry.sandbox.workloads import process


@dataclass(frozen=True)
class NodePlugin:
    container: Container
    node_id: str
    topology: dict[str, str]
    name = DRIVER

    def finds(self, publish_context: Json) -> bool:
        container = self.container
        sees_devices = container.is_privileged and all(container.on_host(p) == p for p in ("/dev", "/sys"))
        wwn = publish_context.get("DevicePath", "").removeprefix("/dev/disk/by-id/wwn-")
        return sees_devices and wwn in container.shared.host.hardware.disks()


async def main(container: Container) -> None:
    flags = process.flags(container, {"csi-address": "unix:///csi/csi.sock", "node-id": "", "kubeconfig": ""})
    name = flags["node-id"] or container.environment.get("NODE_NAME")
    async with process.kubernetes(container, flags["kubeconfig"]) as client:
        try:
            labels = (await client.get(f"{CORE}/nodes/{name}"))["metadata"]["labels"]
        except KubernetesError as error:
            raise ExitError(f"Failed to get node {name}: {error}") from None
    if REGION not in labels or ZONE not in labels:
        raise ExitError(f"Failed to get region or zone for node: {name}")
    vmid = re.search(r"(?:^|;)i=(\d+)(?:;|$)", container.shared.host.hardware.serial)
    plugin = NodePlugin(
        container, f"{name}/{vmid[1]}" if vmid else str(name), {k: labels[k] for k in (REGION, ZONE)}
    )
    with container.listening(flags["csi-address"], plugin):
        await background.forever()
