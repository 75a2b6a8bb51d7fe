"""Serves an application over TLS: on a socket that listens, or only to connections from this process."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from tenantry.sandbox import background, relay
from tenantry.sandbox.certificates import KeyPair, server_context


@asynccontextmanager
async def on_listener(app: web.Application, pair: KeyPair, listener: socket.socket) -> AsyncIterator[None]:
    async with _runner(app) as runner:
        await web.SockSite(runner, listener, ssl_context=server_context(pair)).start()
        yield


@asynccontextmanager
async def in_process(
    app: web.Application, pair: KeyPair
) -> AsyncIterator[Callable[[], Awaitable[relay.Connection]]]:
    """Yields the only way to connect. Since nothing listens, no caller gets past the API server's RBAC."""
    tls = server_context(pair)
    handshakes: set[asyncio.Task[None]] = set()

    async def accept(end: socket.socket) -> None:
        assert runner.server
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(runner.server, end, ssl=tls)

    async def connect() -> relay.Connection:
        near, far = socket.socketpair()
        handshakes.add(task := background.start(accept(far)))
        task.add_done_callback(handshakes.discard)
        return await asyncio.open_connection(sock=near)

    async with _runner(app) as runner:
        try:
            yield connect
        finally:
            await background.stop(*handshakes)


@asynccontextmanager
async def _runner(app: web.Application) -> AsyncIterator[web.AppRunner]:
    # A watch must end when its client leaves.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()
