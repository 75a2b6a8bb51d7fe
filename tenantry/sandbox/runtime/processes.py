"""A process in a pod's namespaces, with its streams, its signals and its exit code."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tenantry.sandbox import background
from tenantry.sandbox.runtime import connections
from tenantry.sandbox.runtime.namespaces import Namespaces, receive
from tenantry.sandbox.runtime.shim.container import Process

KILLED = 128 + signal.SIGKILL


class StartError(Exception):
    """The program could not be started."""


@dataclass
class Running:
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    _control: socket.socket

    def send_signal(self, number: int) -> None:
        with suppress(OSError):
            self._control.send(b"%d" % number)

    async def exit_code(self) -> int:
        word, _, rest = (await receive(self._control))[0].partition(" ")
        if word == "failed":
            raise StartError(rest)
        return int(rest) if word else KILLED


@asynccontextmanager
async def started(namespaces: Namespaces, process: Process, dial: connections.Dial) -> AsyncIterator[Running]:
    """Starts a process with nothing on its stdin. It is killed on leaving."""
    async with AsyncExitStack() as held:
        (stdout, out), (stderr, err) = [await _pipe(held) for _ in range(2)]
        with out, err, Path(os.devnull).open("rb") as nothing:
            control = held.enter_context(
                namespaces.start(process, [each.fileno() for each in (nothing, out, err)])
            )
        message, listeners = await receive(control)
        if not listeners:
            raise StartError(message.removeprefix("failed ") or "the pod has ended")
        held.callback(os.close, listeners[0])
        await held.enter_async_context(background.running(connections.serve(listeners[0], namespaces, dial)))
        yield Running(stdout, stderr, control)


async def _pipe(held: AsyncExitStack) -> tuple[asyncio.StreamReader, BinaryIO]:
    near, far = os.pipe()
    reader, writer = asyncio.StreamReader(2**20), held.enter_context(os.fdopen(far, "wb"))
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(near, "rb")
    )
    held.callback(transport.close)
    return reader, writer
