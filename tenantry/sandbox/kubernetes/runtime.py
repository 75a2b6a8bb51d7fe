"""What the kubelets of one sandbox share."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.sandbox import relay
from tenantry.sandbox.faults import Faults
from tenantry.sandbox.network.pod_network import PodNetwork
from tenantry.sandbox.runtime.images import Images


@dataclass
class Runtime:
    faults: Faults = field(default_factory=Faults)
    disks: Path = Path("disks")
    images: Images = field(default_factory=Images)
    # By the cluster's id.
    pod_networks: dict[str, PodNetwork] = field(default_factory=lambda: defaultdict(PodNetwork))
    # By HOST:PORT, the webhooks and aggregated APIs that a site serves in the sandbox's own process.
    in_process: dict[str, Callable[[], Awaitable[relay.Connection]]] = field(default_factory=dict)
    management: PodNetwork = field(init=False)

    def __post_init__(self) -> None:
        self.management = PodNetwork(self.faults)

    @property
    def mount_point(self) -> Path:
        """Returns an empty folder, over which each real pod mounts one of its own."""
        return self.disks / "pod"

    def volume_folder(self, persistent_volume: str) -> Path:
        return self.disks / "volumes" / persistent_volume
