"""Connects to a port of a pod through the Kubernetes API, with the kubeconfig's own login and proxy.

Each connection is one WebSocket, which the API server passes on to the container runtime. The first byte of
a message names its channel. Nothing listens on this machine, and no thread is needed.

httpx2's own WebSocket session would do the framing, but it has no timeout for a write, and reads the socket
in a second thread.
"""

import base64
import io
import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import Any, TypeVar

import httpcore2
from lightkube import ApiError
from wsproto import events
from wsproto.connection import Connection, ConnectionType
from wsproto.utilities import ProtocolError

from tenantry.clients.kubernetes import response_limits
from tenantry.clients.kubernetes.objects import one_line
from tenantry.clients.kubernetes.plain_objects import PlainObjects

T = TypeVar("T")

_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = 0, 1
# Each channel starts with the port's number.
_PREFIX_BYTES = 2
_PIECE_BYTES = 2**15


class PortClosedError(ConnectionError):
    """The pod's node has answered, and says that nothing listens at the port."""


class PortForwarder(PlainObjects):
    @contextmanager
    def http_connection(
        self, namespace: str, pod: str, port: int, seconds: float, tls: ssl.SSLContext | None = None
    ) -> Iterator[HTTPConnection]:
        """Yields a connection for one request to the pod's `localhost`. `seconds` limits each silence."""
        http = response_limits.http_client_of(self._client)
        request = http.build_request(
            "GET",
            f"/api/v1/namespaces/{namespace}/pods/{pod}/portforward",
            params={"ports": port},
            headers={
                "Connection": "Upgrade",
                "Upgrade": "websocket",
                "Sec-WebSocket-Version": "13",
                "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
                "Sec-WebSocket-Protocol": _PROTOCOL,
            },
        )
        with self._request(f"forward port {port} of Pod {namespace}/{pod}"):
            response = http.send(request, stream=True)
            if response.status_code != 101:
                response.read()
                raise ApiError(request=request, response=response)
        try:
            tunnel = _Tunnel(response.extensions["network_stream"], seconds)
            connection = HTTPConnection("localhost", port)
            connection.sock = _Socket(_Tls(tunnel, tls) if tls else tunnel)
            yield connection
        finally:
            response.close()


class _Tunnel:
    def __init__(self, stream: httpcore2.NetworkStream, seconds: float) -> None:
        self._stream, self._seconds = stream, seconds
        self._socket = Connection(ConnectionType.CLIENT)
        self._message = b""
        self._channels = {_DATA: b"", _ERROR: b""}
        self._to_skip = dict.fromkeys(self._channels, _PREFIX_BYTES)
        self._has_ended = False

    def write(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _PIECE_BYTES):
                self._send(events.BytesMessage(bytes([_DATA]) + data[start : start + _PIECE_BYTES]))
        except ConnectionError:
            while self.read():  # the runtime may have said why it hung up
                pass
            raise

    def read(self) -> bytes:
        """Returns what has come, and nothing only at the end."""
        while not (self._channels[_DATA] or self._channels[_ERROR] or self._has_ended):
            self._receive()
        data, self._channels[_DATA] = self._channels[_DATA], b""
        if not data and (error := self._channels[_ERROR].decode(errors="replace")):
            if "connection refused" in error.lower():
                raise PortClosedError("nothing listens at its port")
            raise ConnectionError(one_line(error))
        return data

    def _receive(self) -> None:
        with _as_os_errors():
            received = self._stream.read(2 * _PIECE_BYTES, self._seconds)
            self._socket.receive_data(received or None)
        for event in self._socket.events():
            if isinstance(event, events.CloseConnection):
                self._has_ended = True
            elif isinstance(event, events.Ping):
                self._send(event.response())
            elif isinstance(event, events.BytesMessage):
                self._message += event.data
                if event.message_finished:
                    self._deliver(self._message)
                    self._message = b""

    def _deliver(self, message: bytes) -> None:
        if message and (channel := message[0]) in self._channels:
            skipped = min(self._to_skip[channel], len(message) - 1)
            self._to_skip[channel] -= skipped
            self._channels[channel] += message[1 + skipped :]

    def _send(self, event: events.Event) -> None:
        with _as_os_errors():
            self._stream.write(self._socket.send(event), self._seconds)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except httpcore2.TimeoutException:
        raise TimeoutError("it does not answer") from None
    except (httpcore2.NetworkError, ProtocolError) as error:
        raise ConnectionError(f"the connection broke off: {error}") from None


class _Tls:
    """The client's side of TLS, inside a tunnel."""

    def __init__(self, tunnel: _Tunnel, context: ssl.SSLContext) -> None:
        self._tunnel, self._incoming, self._outgoing = tunnel, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_hostname="localhost")
        self._complete(self._session.do_handshake)

    def write(self, data: bytes) -> None:
        self._complete(lambda: self._session.write(data))

    def read(self) -> bytes:
        try:
            return self._complete(lambda: self._session.read(_PIECE_BYTES))
        except ssl.SSLEOFError:  # HTTP itself shows whether a reply is whole
            return b""

    def _complete(self, operation: Callable[[], T]) -> T:
        while True:
            try:
                result = operation()
            except ssl.SSLWantReadError:
                self._tunnel.write(self._outgoing.read())
                if received := self._tunnel.read():
                    self._incoming.write(received)
                else:
                    self._incoming.write_eof()
            else:
                self._tunnel.write(self._outgoing.read())
                return result


class _Socket(io.RawIOBase):
    """As much of a socket as http.client uses."""

    def __init__(self, stream: _Tunnel | _Tls) -> None:
        self._stream, self._unread = stream, b""

    def sendall(self, data: bytes) -> None:
        self._stream.write(data)

    def makefile(self, mode: str) -> io.BufferedReader:
        # It outlives this object, which http.client closes once it has the reply's headers.
        return io.BufferedReader(_Socket(self._stream), _PIECE_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread or self._stream.read()
        size = min(len(buffer), len(data))
        buffer[:size], self._unread = data[:size], data[size:]
        return size
