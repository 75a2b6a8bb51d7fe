"""A pod's place on the network, and how the sandbox opens a connection to it."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from tenantry.sandbox import loopback
from tenantry.sandbox.kubernetes.client import Json


@dataclass(eq=False)
class PodInterface:
    pod: Json
    ip: str = ""
    # If the pod has real containers, this makes a socket in its network namespace.
    new_socket: Callable[[], Awaitable[socket.socket]] | None = None
    # A simulated program names either a loopback address that has all of the pod's ports,
    listens_at: str = ""
    # or, for one of them, the port on 127.0.0.1 that stands for it.
    published: dict[int, int] = field(default_factory=dict)

    async def connect(self, port: int, source: str = "", address: str = "") -> socket.socket:
        """Dials the pod's IP, or another `address` inside it. A real container's client is `source`."""
        if port in self.published:
            return await dial_loopback("127.0.0.1", self.published[port])
        if self.new_socket:
            return await _connected(await self.new_socket(), (address or self.ip, port), source)
        if self.listens_at:
            return await dial_loopback(self.listens_at, port)
        raise ConnectionRefusedError(f"dial tcp {self.ip}:{port}: connect: connection refused")


async def dial_loopback(address: str, port: int, source: str = "") -> socket.socket:
    target = loopback.require(address), port
    return await _connected(socket.socket(), target, source and loopback.require(source))


async def _connected(made: socket.socket, target: tuple[str, int], source: str) -> socket.socket:
    try:
        made.setblocking(False)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if source:
            made.bind((source, 0))
        await asyncio.get_running_loop().sock_connect(made, target)
    except BaseException:
        made.close()
        raise
    return made
