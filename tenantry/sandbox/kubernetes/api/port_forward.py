"""Port forwarding. As with containerd, the dial is to localhost inside the pod, past any NetworkPolicy."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.api import spdy
from tenantry.sandbox.kubernetes.api.requests import RefusalError, Request
from tenantry.sandbox.kubernetes.api.websocket import Channels
from tenantry.sandbox.network.interfaces import PodInterface

Send = Callable[[bytes], Awaitable[None]]

_CHUNK_BYTES = 2**15


async def serve(request: Request, interface: PodInterface) -> None:
    await (_over_websocket if request.is_websocket else _over_spdy)(request, interface)


async def _over_websocket(request: Request, interface: PodInterface) -> None:
    """Each port has one connection, with a channel for its data and the next for its errors."""
    asked = [each for text in request.url.query.getall("port", []) for each in text.split(",")]
    if not (asked and all(each.isdigit() and 0 < int(each) < 2**16 for each in asked)):
        raise RefusalError(HTTPStatus.BAD_REQUEST, 'query parameter "port" is required, and must be a port')
    channels, incoming = Channels(request), {2 * index: asyncio.StreamReader() for index in range(len(asked))}

    async def forward(channel: int, port: int) -> None:
        for each in (channel, channel + 1):
            await channels.send(each, port.to_bytes(2, "little"))
        senders = partial(channels.send, channel), partial(channels.send, channel + 1)
        await _forward(interface, port, incoming[channel], *senders)

    async def receive() -> None:
        with suppress(OSError):
            async for channel, data in channels.messages():
                if channel in incoming:
                    incoming[channel].feed_data(data)
        for each in incoming.values():
            each.feed_eof()

    async with background.running(receive()):
        await asyncio.gather(*map(forward, incoming, map(int, asked)))
    await channels.close()


async def _over_spdy(request: Request, interface: PodInterface) -> None:
    """Each connection has a stream for its errors, and then one for its data."""

    async def forward(data: spdy.Stream, errors: spdy.Stream) -> None:
        with suppress(OSError):
            await _forward(interface, int(data.headers["port"]), data.incoming, data.send, errors.send)
            await data.close()
            await errors.close()

    waiting: dict[str, spdy.Stream] = {}
    tasks = []
    try:
        async for stream in spdy.accept(request, "portforward.k8s.io"):
            if errors := waiting.pop(stream.headers["requestid"], None):
                tasks.append(background.start(forward(stream, errors)))
            else:
                waiting[stream.headers["requestid"]] = stream
    finally:
        await background.stop(*tasks)


async def _forward(
    interface: PodInterface, port: int, incoming: asyncio.StreamReader, send: Send, send_error: Send
) -> None:
    try:
        reader, writer = await asyncio.open_connection(
            sock=await interface.connect(port, address="127.0.0.1")
        )
    except OSError:
        name = interface.pod["metadata"]["name"]
        reason = f"failed to connect to localhost:{port} inside namespace: connection refused"
        await send_error(f"error forwarding port {port} to pod {name}: {reason}".encode())
        return

    async def inwards() -> None:
        with suppress(OSError):
            while data := await incoming.read(_CHUNK_BYTES):
                writer.write(data)
                await writer.drain()
        # containerd gives the other direction this long to end.
        await asyncio.sleep(1)

    async def outwards() -> None:
        with suppress(OSError):
            while data := await reader.read(_CHUNK_BYTES):
                await send(data)

    with closing(writer):
        await background.first_of(inwards(), outwards())
