"""A cloud's CSI node plugin, as the kubelet sees it."""

from dataclasses import dataclass

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.containers import Container


@dataclass(frozen=True)
class NodePlugin:
    container: Container
    name: str
    node_id: str
    topology: dict[str, str]
    # Where it is told which disk a volume is: a key of the volume's or the publish context, or volumeHandle.
    device_key: str

    def finds(self, volume: Json) -> bool:
        container = self.container
        sees_devices = container.is_privileged and container.on_host("/dev") == "/dev"
        return sees_devices and volume.get(self.device_key) in container.shared.host.hardware.disks()
