"""The load balancers' data path: each service listens on its public address, and forwards to healthy targets.

A health check is a TCP connection, made every second whatever the service's interval is.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import NoReturn

from tenantry.sandbox import background, loopback, relay
from tenantry.sandbox.sites.hetzner.model import wiring
from tenantry.sandbox.sites.hetzner.model.cloud import Cloud
from tenantry.sandbox.sites.hetzner.model.project import Project
from tenantry.sandbox.sites.hetzner.model.resources import LoadBalancer, Service

_CHECK_SECONDS = 1


async def run(cloud: Cloud) -> NoReturn:
    """Keeps a listener for each service of each load balancer."""
    running: dict[tuple[int, int], asyncio.Task[None]] = {}
    try:
        while True:
            wanted = {
                (balancer.id, port): _Listener(cloud, project, balancer, port)
                for project, balancer in wiring.load_balancers(cloud)
                for port in balancer.services
                if balancer.public_interface
            }
            await background.stop(*(running.pop(key) for key in running.keys() - wanted.keys()))
            for key in wanted.keys() - running.keys():
                running[key] = background.start(wanted[key].run())
            await asyncio.sleep(0.2)
    finally:
        await background.stop(*running.values())


class _Listener:
    def __init__(self, cloud: Cloud, project: Project, balancer: LoadBalancer, port: int) -> None:
        self._cloud = cloud
        self._project = project
        self._balancer = balancer
        self._port = port
        self._connections: set[asyncio.Task[None]] = set()
        # For each server: the number of the last connection that it got, and how many it has open.
        self._last: Counter[int] = Counter()
        self._open: Counter[int] = Counter()

    async def run(self) -> None:
        try:
            server = await asyncio.start_server(
                self._accept, loopback.require(self._balancer.ipv4), self._port
            )
        except OSError as error:
            background.log.warning("Load balancer %s cannot listen: %s", self._balancer.name, error)
            return
        try:
            while True:
                await self._check_health()
                await asyncio.sleep(_CHECK_SECONDS)
        finally:
            server.close()
            await background.stop(*self._connections)

    @property
    def _service(self) -> Service | None:
        return self._balancer.services.get(self._port)

    async def _check_health(self) -> None:
        for backend in wiring.backends(self._project, self._balancer):
            if not (service := self._service):
                return
            if connection := await self._dial(backend, service.health_check.port):
                connection[1].close()
            self._balancer.health[backend.server.id, self._port] = "healthy" if connection else "unhealthy"

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(task := background.start(self._forward((reader, writer))))
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _forward(self, client: relay.Connection) -> None:
        """Hands the client to the first healthy target that answers. With none, it is only closed."""
        for backend in self._healthy_in_turn():
            if (service := self._service) and (far := await self._dial(backend, service.destination_port)):
                if service.proxyprotocol:
                    far[1].write(self._proxy_header(client[1]))
                self._last[backend.server.id] = max(self._last.values(), default=0) + 1
                self._open[backend.server.id] += 1
                try:
                    await relay.join(client, far)
                finally:
                    self._open[backend.server.id] -= 1
                break

    def _healthy_in_turn(self) -> list[wiring.Backend]:
        balancer = self._balancer
        load = self._open if balancer.algorithm == "least_connections" else self._last
        healthy = [
            each
            for each in wiring.backends(self._project, balancer)
            if balancer.health.get((each.server.id, self._port)) == "healthy"
        ]
        return sorted(healthy, key=lambda each: load[each.server.id])

    async def _dial(self, backend: wiring.Backend, port: int) -> relay.Connection | None:
        """Judges by the target's address, but dials the public one, which is all that a server binds."""
        own, address = self._balancer.ipv4, wiring.public_address(self._project, backend.server)
        if (
            address
            and backend.server.has_power
            and wiring.connects(self._cloud, own, backend.address, "tcp", port)
        ):
            with suppress(OSError):
                return await asyncio.open_connection(loopback.require(address), port, local_addr=(own, 0))
        return None

    def _proxy_header(self, client: asyncio.StreamWriter) -> bytes:
        address, port = client.get_extra_info("peername")
        return f"PROXY TCP4 {address} {self._balancer.ipv4} {port} {self._port}\r\n".encode()
