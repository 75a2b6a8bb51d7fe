"""What a kubelet and its pods know of the machine under them."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenantry.sandbox.kubernetes.client import Json, KubernetesError
from tenantry.sandbox.kubernetes.runtime import Runtime
from tenantry.sandbox.network.pod_network import PodNetwork

if TYPE_CHECKING:
    from tenantry.sandbox.kubernetes.pods import Pod


@dataclass(frozen=True)
class Hardware:
    address: str
    uuid: str
    serial: str
    cpus: int
    memory: int
    # The WWNs of the disks that are plugged in at this moment.
    disks: Callable[[], set[str]]
    # Whether a connection gets through, by its source, destination, protocol and port.
    connects: Callable[[str, str, str, int], bool]
    may_send_from: Callable[[str], bool] = lambda _: True
    # Whether it has the virtio port through which a guest agent talks to QEMU.
    has_agent_port: bool = False
    # Its address in a cloud's private network, if it has one. Tenants' networks overlap, so nothing binds it.
    private_address: Callable[[], str] = str
    # Whether that is the only address that it has. `address` is then merely where its simulator listens.
    is_behind_nat: bool = False
    # Names that network, or the LAN that it is in. Machines that are routed to each other share a name.
    segment: Callable[[], str] = str
    # What a cloud's metadata service would answer. Nothing dials one.
    metadata: Mapping[str, str] = field(default_factory=dict)

    def reaches(self, address: str, port: int, protocol: str = "tcp") -> bool:
        return self.connects(self.address, address, protocol, port)


@dataclass
class Host:
    name: str
    hardware: Hardware
    boot_id: str
    logs: Path
    # A namespace's NetworkPolicies, which the network plugin reads with rights of its own.
    network_policies: Callable[[str], Awaitable[list[Json]]]
    node_ip: str
    # Whether its pods would reach those of the control plane.
    has_pod_network: Callable[[], bool]
    # Only that installs Flannel unasked. In another cluster, a pod must write the CNI's config.
    has_talos_control_plane: Callable[[], bool] = lambda: True
    # What listens on each Unix socket, by its path on the host.
    sockets: dict[str, Any] = field(default_factory=dict)
    # The CSI node plugins that have registered, by driver.
    drivers: dict[str, Any] = field(default_factory=dict)
    volumes_in_use: dict[str, set[str]] = field(default_factory=dict)
    # By NAMESPACE/NAME.
    pods: dict[str, "Pod"] = field(default_factory=dict)
    runtime: Runtime = field(default_factory=Runtime)
    pod_network: PodNetwork = field(default_factory=PodNetwork)
    # With Flannel: the subnet of the pods' bridge, which is made for the first pod and lasts until a reboot.
    has_flannel: bool = False
    bridge: str = ""
    _pods_numbered: int = 0

    def next_pod_ip(self, subnet: IPv4Network | IPv6Network) -> str:
        """Takes the subnet's addresses in turn, so that a pod which is made again has another."""
        size = min(subnet.num_addresses - 3, 2**16)
        for _ in range(size):
            address = str(subnet[2 + self._pods_numbered % size])
            self._pods_numbered += 1
            if address not in self.pod_network.pods:
                return address
        raise KubernetesError(f"no IP addresses available in range set: {subnet}")

    def logger(self, name: str) -> Callable[[str], None]:
        """Returns a function that appends to a log file, and drops a line that repeats the one before."""
        last = [""]

        def log(line: str) -> None:
            if line != last[0]:
                last[0] = line
                self.logs.mkdir(parents=True, exist_ok=True)
                with (self.logs / f"{name}.log").open("a") as file:
                    print(line, file=file)

        return log
