"""A pod's namespaces as the sandbox holds them: their files, sockets inside them, and processes."""

import asyncio
import json
import os
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.sandbox.runtime import shim
from tenantry.sandbox.runtime.shim.container import Process

_NEEDS = (
    "A hosted control plane in the sandbox needs the right to make user namespaces. On Ubuntu, grant it with "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. docs/sandbox-hosted.md covers other hosts"
)


async def receive(source: socket.socket) -> tuple[str, list[int]]:
    """Returns the next message, with the descriptors that came with it. It is empty at the end."""
    loop = asyncio.get_running_loop()
    while True:
        try:
            message, descriptors, _, _ = socket.recv_fds(source, 4096, 2)
        except ConnectionError:
            return "", []
        except BlockingIOError:
            readable = asyncio.Event()
            loop.add_reader(source, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(source)
        else:
            return message.decode(errors="replace"), descriptors


@dataclass
class Namespaces:
    # A folder in memory that ends with the pod: where the pod has it, and where the sandbox reaches it.
    folder: Path
    files: Path
    # A UDP socket inside, which is yet to be bound.
    resolver: socket.socket
    _shim: socket.socket
    _asking: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def new_socket(self) -> socket.socket:
        """Returns a TCP socket that belongs to the pod's network."""
        async with self._asking:
            self._shim.send(b"socket")
            _, descriptors = await receive(self._shim)
        if not descriptors:
            raise ConnectionRefusedError("the pod has ended")
        made = socket.socket(fileno=descriptors[0])
        made.setblocking(False)
        return made

    def start(self, process: Process, streams: Sequence[int]) -> socket.socket:
        """Starts a container with this stdin, stdout and stderr, and returns its control socket."""
        near, far = _socket_pair()
        with far:
            near.send(json.dumps(process).encode())
            socket.send_fds(self._shim, [b"container"], [far.fileno(), *streams])
        return near


@asynccontextmanager
async def made(folder: Path, hostname: str, address: str) -> AsyncIterator[Namespaces]:
    """Makes the namespaces. On leaving, everything that ran in them has ended."""
    folder.mkdir(parents=True, exist_ok=True)
    near, far = _socket_pair()
    command = sys.executable, "-P", "-m", shim.__name__, folder, hostname, address
    with near, ExitStack() as held:
        with far:
            process = await asyncio.create_subprocess_exec(*command, stdin=far.fileno())
        try:
            message, descriptors = await receive(near)
            if not descriptors:
                raise OSError(f"{message or 'The shim ended'}. {_NEEDS}.")
            held.callback(os.close, descriptors[0])
            resolver = held.enter_context(socket.socket(fileno=descriptors[1]))
            yield Namespaces(folder, Path(f"/proc/self/fd/{descriptors[0]}"), resolver, near)
        finally:
            with suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)
            await process.wait()


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    near.setblocking(False)
    return near, far
