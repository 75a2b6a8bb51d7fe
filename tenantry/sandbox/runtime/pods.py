"""A pod that has real containers: its namespaces, the files in them, and its way onto the network."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from pathlib import Path

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.containers import PodSandbox
from tenantry.sandbox.network import dns, interfaces, policy, services
from tenantry.sandbox.network.name_lookup import CLUSTER_DNS
from tenantry.sandbox.runtime import namespaces
from tenantry.sandbox.runtime.namespaces import Namespaces

KUBELET_PORT = 10250

# No sandbox has these addresses, so in a pod they are the pod's own.
_OWN_LOOPBACK = ip_network("127.0.0.0/16")


@dataclass
class RealPod:
    shared: PodSandbox
    namespaces: Namespaces

    def write_volumes(self) -> None:
        """Puts each volume's files in place. Every file belongs to the one user that the pod's ids map to."""
        spec = self.shared.pod["spec"]
        context = spec.get("securityContext", {})
        users = [
            {**context, **each.get("securityContext", {})}.get("runAsUser") for each in spec["containers"]
        ]
        for name, volume in self.shared.volumes.items():
            folder = self.namespaces.files / "volumes" / name
            folder.mkdir(parents=True, exist_ok=True)
            is_readable = volume.mode & 0o004 or "fsGroup" in context or not any(users)
            for path, text in volume.files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (draft := folder / "..draft").write_text(text, errors="surrogateescape")
                draft.chmod(volume.mode | 0o400 if is_readable else 0)
                draft.replace(folder / path)

    def source_of(self, mount: Json) -> Path:
        """Returns what the pod binds for a volume mount. A missing sub-path is made, as a folder."""
        persistent, part = self.shared.volumes[mount["name"]].folder, Path(mount.get("subPath", ""))
        inside = Path("volumes", mount["name"])
        if not (reached := (persistent or self.namespaces.files / inside) / part).exists():
            reached.mkdir(parents=True)
        return (persistent or self.namespaces.folder / inside) / part

    async def dial(self, address: str, port: int) -> socket.socket | None:
        """Makes a connection for one of its containers. Returns None if that stays inside the pod."""
        shared = self.shared
        is_own = address in (shared.interface.ip, "0.0.0.0") or ip_address(address) in _OWN_LOOPBACK
        if is_own and not (self._is_on_host and port == KUBELET_PORT):
            return None
        return await shared.host.pod_network.dial(self.peer, address, port, self._dial_outside)

    @property
    def peer(self) -> policy.Peer:
        return self.shared.host.pod_network.peer_of(self.shared.pod, self.shared.interface.ip)

    @property
    def _is_on_host(self) -> bool:
        return bool(self.shared.pod["spec"].get("hostNetwork"))

    async def _dial_outside(self, address: str, port: int) -> socket.socket:
        """Dials a kubelet of the pod's cluster, or a loopback address that the node's firewall allows."""
        host = self.shared.host
        if port == KUBELET_PORT and (kubelet := host.pod_network.kubelets.get(address)):
            return await interfaces.dial_loopback("127.0.0.1", kubelet)
        if not (ip_address(address).is_loopback and host.hardware.reaches(address, port)):
            raise TimeoutError
        return await interfaces.dial_loopback(address, port, host.hardware.address)


@asynccontextmanager
async def made(shared: PodSandbox) -> AsyncIterator[RealPod]:
    host, interface, network = shared.host, shared.interface, shared.host.pod_network
    async with namespaces.made(host.runtime.mount_point, hostname_of(shared), interface.ip) as inside:
        pod = RealPod(shared, inside)
        (inside.files / "hosts").write_text(_hosts(shared))
        (inside.files / "resolv.conf").write_text(dns.resolver_config(shared.pod))
        pod.write_volumes()
        interface.new_socket = inside.new_socket
        answers = dns.serve(
            inside.resolver, network.services, lambda: network.reaches(pod.peer, CLUSTER_DNS, 53, "UDP")
        )
        try:
            async with background.running(answers):
                yield pod
        finally:
            interface.new_socket = None


def hostname_of(shared: PodSandbox) -> str:
    spec = shared.pod["spec"]
    own = spec.get("hostname") or shared.pod["metadata"]["name"]
    return str(shared.host.name if spec.get("hostNetwork") else own)[:63]


def _hosts(shared: PodSandbox) -> str:
    spec, names = shared.pod["spec"], [hostname_of(shared)]
    if subdomain := spec.get("subdomain"):
        names.insert(0, f"{names[0]}.{subdomain}.{shared.pod['metadata']['namespace']}.svc.{services.DOMAIN}")
    aliases = [[each["ip"], *each["hostnames"]] for each in spec.get("hostAliases", ())]
    rows = [["127.0.0.1", "localhost"], [shared.interface.ip, *names], *aliases]
    return "".join("\t".join(row) + "\n" for row in rows)
