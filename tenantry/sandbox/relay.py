"""Accepts TCP connections, and joins one to another."""

import asyncio
import socket
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import NoReturn

from tenantry.sandbox import background

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def join(near: Connection, far: Connection) -> None:
    """Copies in both directions until either side ends, and closes both."""
    await asyncio.gather(_copy(near[0], far[1]), _copy(far[0], near[1]))


Handler = Callable[[Connection], Awaitable[None]]


async def serve(handle: Handler, address: str, port: int) -> NoReturn:
    """Listens until it is cancelled. The connections that it has accepted then go on to their own ends."""
    with closing(await asyncio.start_server(accepting(handle), address, port)):
        await background.forever()


def accepting(handle: Handler) -> Callable[[asyncio.StreamReader, asyncio.StreamWriter], None]:
    """Returns a server's callback, which closes each connection when its handler is done."""

    async def run(connection: Connection) -> None:
        with closing(connection[1]):
            await handle(connection)

    return lambda reader, writer: background.detach(run((reader, writer)))


@asynccontextmanager
async def leading_to(far: socket.socket) -> AsyncIterator[str]:
    """Yields the name of a Unix socket, whose first client is joined to this connected one."""

    async def forward(near: Connection) -> None:
        await join(near, await asyncio.open_connection(sock=far.dup()))

    name = f"\0tenantry-sandbox-{uuid.uuid4()}"
    with far, closing(await asyncio.start_unix_server(accepting(forward), name)):
        yield name


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await source.read(2**16):
                sink.write(data)
                await sink.drain()
    finally:
        sink.close()
