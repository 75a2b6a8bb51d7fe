"""Carries a session over TLS, on an event loop.

It drives TLS itself, for two reasons. asyncio's keeps a buffer of 256 KiB for each connection. And only what
is counted as it leaves the socket shows the cost of records that hold no data.
"""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from tenantry.clients.kubernetes.kubeconfig import Context
from tenantry.clients.kubernetes.logins import credential_of
from tenantry.clients.kubernetes.transport import proxy_for, tls_context
from tenantry.clients.kubernetes.watching.errors import InterruptedWatchError, UnwatchableError
from tenantry.clients.kubernetes.watching.session import ANSWER_SECONDS, Session

# So much is read from one server before the next has its turn.
_TURN_BYTES = 2**14
# TLS gets it in pieces, since its buffer never shrinks.
_PIECE_BYTES = 2**9
_MAX_HANDSHAKE_BYTES = 2**16


class Connection:
    def __init__(self, plain: socket.socket, tls: ssl.SSLContext, host: str) -> None:
        self._socket, self._incoming, self._outgoing = plain, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = _shared_context().wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._tls.context = tls
        self._loop = asyncio.get_running_loop()

    async def shake_hands(self) -> None:
        received = 0
        while not self._is_secured():
            self._flush()
            if not (data := await self._loop.sock_recv(self._socket, _PIECE_BYTES)):
                raise InterruptedWatchError("it closed the connection")
            if (received := received + len(data)) > _MAX_HANDSHAKE_BYTES:
                raise UnwatchableError("its TLS handshake is too large")
            self._incoming.write(data)
        self._tls.context = _shared_context()
        if self._tls.selected_alpn_protocol() != "h2":
            raise UnwatchableError("it does not speak HTTP/2")

    async def carry(self, session: Session, seconds: float, after_step: Callable[[], None]) -> None:
        """Feeds the session for so long, or raises what ends it before that."""
        loop = self._loop
        failure: asyncio.Future[None] = loop.create_future()
        timer: asyncio.TimerHandle

        def step() -> None:
            nonlocal timer
            if failure.done():  # noqa: F821
                return
            try:
                self._exchange(session, loop.time())
                after_step()
            except Exception as error:
                failure.set_exception(error)  # noqa: F821
            if (moment := session.next_moment) != timer.when():
                timer.cancel()
                timer = loop.call_at(moment, step)  # noqa: F821

        timer = loop.call_later(0, step)
        loop.add_reader(self._socket, step)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds) as lifetime:
                    await failure
            if not lifetime.expired():
                raise InterruptedWatchError("timed out")
        finally:
            loop.remove_reader(self._socket)
            timer.cancel()
            # These are in cycles, which would keep TLS's memory until a full collection. Those are rare.
            del step, failure

    def close(self) -> None:
        self._socket.close()

    def _is_secured(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True

    def _exchange(self, session: Session, now: float) -> None:
        # It reads first, so that a delay of our own is not taken for the server's.
        with suppress(BlockingIOError):
            if not (wire := self._socket.recv(_TURN_BYTES)):
                raise InterruptedWatchError("it closed the connection")
            session.receive(self._decrypted(wire), len(wire), now)
        # A timer may fire a moment early.
        session.tick(now + 0.001)
        if outgoing := session.outgoing():
            self._tls.write(outgoing)
        self._flush()

    def _decrypted(self, wire: bytes) -> bytes:
        parts = []
        for start in range(0, len(wire), _PIECE_BYTES):
            self._incoming.write(wire[start : start + _PIECE_BYTES])
            with suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
                while self._incoming.pending and (part := self._tls.read(_TURN_BYTES)):
                    parts.append(part)
        return b"".join(parts)

    def _flush(self) -> None:
        """Requests are small, so the socket has room for them unless the server has stopped reading."""
        if wire := self._outgoing.read():
            with suppress(BlockingIOError):
                if self._socket.send(wire) == len(wire):
                    return
            raise UnwatchableError("it does not read what it is sent")


async def dial(context: Context) -> Connection:
    """Returns a connection that speaks HTTP/2."""
    _require_a_direct_login(context)
    parts = urlsplit(context.cluster.url)
    async with asyncio.timeout(ANSWER_SECONDS):
        plain = await _connect(parts.hostname or "", parts.port or 443)
    try:
        name = context.cluster.tls_server_name or parts.hostname or ""
        connection = Connection(plain, tls_context(context.cluster, credential_of(context)), name)
        async with asyncio.timeout(ANSWER_SECONDS):
            await connection.shake_hands()
    except BaseException:
        plain.close()
        raise
    return connection


def is_our_fault(error: OSError) -> bool:
    return not isinstance(error, ssl.SSLError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@cache
def _shared_context() -> ssl.SSLContext:
    """Returns the context that each connection is made from. It trusts no CA, and has no key.

    A connection keeps the context that made it, and a cluster's own takes 35 kB. So it has that one, with its
    CAs and its login, only for the handshake.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context


def _require_a_direct_login(context: Context) -> None:
    if not (context.cluster.url.startswith("https://") and context.user.has_certificate):
        raise UnwatchableError("its kubeconfig has no client certificate")
    if proxy_for(context.cluster):
        raise UnwatchableError("it is reached through a proxy; add its address to NO_PROXY if it need not be")


async def _connect(host: str, port: int) -> socket.socket:
    loop = asyncio.get_running_loop()
    addresses: list[Any]
    try:
        # An address must not wait for the resolver's threads, which other tenants' names may hold up.
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for family, kind, protocol, _, address in addresses:
        plain = socket.socket(family, kind, protocol)
        try:
            plain.setblocking(False)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await loop.sock_connect(plain, address)
        except BaseException as error:
            plain.close()
            if not isinstance(error, OSError):
                raise
            number = error.errno or 0
        else:
            return plain
    raise OSError(number, os.strerror(number))
