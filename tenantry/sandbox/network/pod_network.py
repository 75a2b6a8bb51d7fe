"""One cluster's network plugin and kube-proxy: where a connection ends up, and whether it may.

A Service's address is translated before any NetworkPolicy is consulted, as on a real node.
"""

import asyncio
import random
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.faults import Faults
from tenantry.sandbox.kubernetes.client import CORE, Client, Json, reconcile
from tenantry.sandbox.network import policy, services
from tenantry.sandbox.network.interfaces import PodInterface
from tenantry.sandbox.network.name_lookup import CLUSTER_DNS
from tenantry.sandbox.network.services import Services

_DNS_POD = {
    "metadata": {"namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}},
    "spec": {"containers": [{"ports": [{"name": "dns", "containerPort": 53}]}]},
}

# Dials an address and a port that are no pod's.
DialOutside = Callable[[str, int], Awaitable[socket.socket]]


@dataclass
class PodNetwork:
    faults: Faults = field(default_factory=Faults)
    services: Services = field(default_factory=Services)
    policies: list[Json] = field(default_factory=list)
    namespaces: list[Json] = field(default_factory=list)
    # By their IPs. Pods on a host's network are not among them.
    pods: dict[str, PodInterface] = field(default_factory=dict)
    # By a node's IP: the port on 127.0.0.1 that stands for its kubelet's.
    kubelets: dict[str, int] = field(default_factory=dict)
    services_changed: asyncio.Event = field(default_factory=asyncio.Event)

    @contextmanager
    def attached(self, interface: PodInterface) -> Iterator[None]:
        self.pods[interface.ip] = interface
        try:
            yield
        finally:
            if self.pods.get(interface.ip) is interface:
                del self.pods[interface.ip]

    async def follow_services(self, client: Client, log: Callable[[str], None]) -> NoReturn:
        async def keep_services(found: list[Json]) -> None:
            self.services.all = found
            self.services_changed.set()

        async def keep_slices(found: list[Json]) -> None:
            self.services.slices = found
            self.services_changed.set()

        async with background.running(reconcile(client, f"{CORE}/services", keep_services, log)):
            await reconcile(client, "/apis/discovery.k8s.io/v1/endpointslices", keep_slices, log)

    async def follow_policies(self, client: Client, log: Callable[[str], None]) -> NoReturn:
        async def keep_policies(found: list[Json]) -> None:
            self.policies = found

        async def keep_namespaces(found: list[Json]) -> None:
            self.namespaces = found

        async with background.running(reconcile(client, f"{CORE}/namespaces", keep_namespaces, log)):
            await reconcile(client, "/apis/networking.k8s.io/v1/networkpolicies", keep_policies, log)

    def connects(self, source: str, dest: str, protocol: str, port: int) -> bool:
        """Says whether a connection gets through. A pod is known by its IP, or by where it listens."""
        return self.reaches(self.peer_at(source), dest, port, protocol.upper())

    def reaches(self, source: policy.Peer, dest: str, port: int, protocol: str = "TCP") -> bool:
        """A Service with no backends counts as reached, since nothing drops the packet: it is refused."""
        try:
            targets = self._targets(source, dest, port, protocol)
        except TimeoutError:
            return False
        return all(self._passes(source, *each, protocol) for each in targets)

    async def dial(self, source: policy.Peer, dest: str, port: int, outside: DialOutside) -> socket.socket:
        """Raises TimeoutError where the packets would be dropped."""
        if not (targets := self._targets(source, dest, port, "TCP")):
            raise ConnectionRefusedError(f"the Service at {dest}:{port} has no endpoints")
        address, port = random.choice(targets)
        if not self._passes(source, address, port, "TCP"):
            raise TimeoutError
        if interface := self.pods.get(address):
            return await interface.connect(port, source.address)
        return await outside(address, port)

    def peer_at(self, address: str) -> policy.Peer:
        if address == CLUSTER_DNS:
            return self.peer_of(_DNS_POD, address)
        found = next((each for each in self.pods.values() if address in (each.ip, each.listens_at)), None)
        return self.peer_of(found.pod, found.ip) if found else policy.Peer(address)

    def peer_of(self, pod: Json, address: str) -> policy.Peer:
        if pod["spec"].get("hostNetwork"):
            return policy.Peer(address)
        name = pod["metadata"]["namespace"]
        labels = (each["metadata"]["labels"] for each in self.namespaces if each["metadata"]["name"] == name)
        return policy.Peer(address, pod, next(labels, {"kubernetes.io/metadata.name": name}))

    def _targets(self, source: policy.Peer, dest: str, port: int, protocol: str) -> list[tuple[str, int]]:
        if (service := self.services.at(dest)) is None:
            return [(dest, port)]
        is_served = any(
            (each["port"], each["protocol"]) == (port, protocol) for each in service["spec"]["ports"]
        )
        is_external = dest == services.external_address(service)
        if not is_served or (is_external and not services.admits(service, source.address)):
            raise TimeoutError
        return self.services.backends(service, port, protocol)

    def _passes(self, source: policy.Peer, address: str, port: int, protocol: str) -> bool:
        dest = self.peer_at(address)
        for container in dest.pod["spec"]["containers"] if dest.pod else ():
            has_port = any(each["containerPort"] == port for each in container.get("ports", ()))
            if has_port and self.faults.for_container(container.get("name", ""), "cut-off"):
                return False
        if self.faults.ignores_network_policy or (source.pod and source.address == dest.address):
            return True
        return policy.allows(self.policies, policy.Connection(source, dest, port, protocol))
