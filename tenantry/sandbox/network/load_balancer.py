"""The management cluster's load balancer: it gives Services addresses, and forwards what arrives there."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Network
from typing import NoReturn

from tenantry.sandbox import background, loopback, relay
from tenantry.sandbox.kubernetes.client import CORE, Client, Json, KubernetesError
from tenantry.sandbox.network.interfaces import dial_loopback
from tenantry.sandbox.network.pod_network import PodNetwork
from tenantry.sandbox.network.services import external_address

_REQUEST_ANNOTATIONS = ("metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs")


def addresses_in(subnet: IPv4Network) -> list[str]:
    """Returns the end of the first /24, which no kind of site gives to a machine."""
    return [str(subnet[number]) for number in range(140, 255)]


class LoadBalancer:
    def __init__(self, network: PodNetwork, addresses: list[str], log: Callable[[str], None]) -> None:
        self._network, self._addresses, self._log = network, addresses, log
        # A Service that is made again gets another address, unless it asks for its old one.
        self._turns = itertools.cycle(addresses)
        self._given: dict[str, str] = {}
        self._listeners: dict[tuple[str, int], asyncio.Task[None]] = {}

    async def run(self, client: Client) -> NoReturn:
        try:
            while True:
                await self._network.services_changed.wait()
                self._network.services_changed.clear()
                served = list(filter(_is_ours, self._network.services.all))
                await self._listen_for(served)
                try:
                    await self._assign(client, served)
                except KubernetesError as error:
                    self._log(str(error))
        finally:
            await background.stop(*self._listeners.values())

    async def _assign(self, client: Client, served: list[Json]) -> None:
        by_uid = {each["metadata"]["uid"]: each for each in served}
        self._given = {uid: address for uid, address in self._given.items() if uid in by_uid}
        for uid, service in by_uid.items():
            taken = {address for holder, address in self._given.items() if holder != uid}
            address = self._given[uid] = self._choose(_requested_by(service), self._given.get(uid, ""), taken)
            if address != external_address(service):
                where, ingress = service["metadata"], [{"ip": address}] if address else None
                path = f"{CORE}/namespaces/{where['namespace']}/services/{where['name']}/status"
                await client.patch(path, {"status": {"loadBalancer": {"ingress": ingress}}})

    def _choose(self, requested: str, present: str, taken: set[str]) -> str:
        """Returns "" if the Service has to stay pending."""
        if requested:
            return requested if requested in self._addresses and requested not in taken else ""
        candidates = itertools.islice(self._turns, len(self._addresses))
        return present or next((each for each in candidates if each not in taken), "")

    async def _listen_for(self, served: list[Json]) -> None:
        """Listens only on ports that have backends, so that the others refuse connections."""
        wanted = {
            (address, port["port"])
            for service in served
            if (address := external_address(service)) in self._addresses
            for port in service["spec"]["ports"]
            if self._network.services.backends(service, port["port"])
        }
        await background.stop(*(self._listeners.pop(key) for key in self._listeners.keys() - wanted))
        for key in wanted - self._listeners.keys():
            self._listeners[key] = background.start(self._listen(*key))

    async def _listen(self, address: str, port: int) -> None:
        async def forward(client: relay.Connection) -> None:
            source = self._network.peer_at(client[1].get_extra_info("peername")[0])
            with suppress(OSError):
                far = await self._network.dial(source, address, port, dial_loopback)
                await relay.join(client, await asyncio.open_connection(sock=far))

        try:
            await relay.serve(forward, loopback.require(address), port)
        except OSError as error:
            background.log.warning("Nothing can listen on %s:%s: %s", address, port, error)


def _is_ours(service: Json) -> bool:
    return service["spec"]["type"] == "LoadBalancer" and "loadBalancerClass" not in service["spec"]


def _requested_by(service: Json) -> str:
    annotations = service["metadata"].get("annotations", {})
    requests = [*map(annotations.get, _REQUEST_ANNOTATIONS), service["spec"].get("loadBalancerIP")]
    return next(filter(None, requests), "")
