"""Kubernetes' channels over a WebSocket: the first byte of each message says which one it is on."""

from collections.abc import AsyncIterator
from http import HTTPStatus

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.utilities import RemoteProtocolError

from tenantry.sandbox.kubernetes.api.requests import RefusalError, Request

PROTOCOL = "v4.channel.k8s.io"


class Channels:
    def __init__(self, request: Request) -> None:
        """Accepts the upgrade, or raises RefusalError."""
        self._request, self._state = request, WSConnection(ConnectionType.SERVER)
        try:
            self._state.receive_data(request.head)
        except RemoteProtocolError as error:
            raise RefusalError(HTTPStatus.BAD_REQUEST, str(error)) from None
        if PROTOCOL not in request.header("sec-websocket-protocol"):
            raise RefusalError(
                HTTPStatus.FORBIDDEN, f"requested protocol(s) are not supported: use {PROTOCOL}"
            )
        list(self._state.events())
        request.connection[1].write(self._state.send(events.AcceptConnection(PROTOCOL)))

    async def send(self, channel: int, data: bytes) -> None:
        await self._emit(events.BytesMessage(bytes([channel]) + data))

    async def close(self) -> None:
        await self._emit(events.CloseConnection(1000))

    async def messages(self) -> AsyncIterator[tuple[int, bytes]]:
        message = b""
        while data := await self._request.connection[0].read(2**16):
            self._state.receive_data(data)
            for event in self._state.events():
                if isinstance(event, events.CloseConnection):
                    return
                if isinstance(event, events.Ping):
                    await self._emit(event.response())
                elif isinstance(event, events.BytesMessage):
                    message += event.data
                    if event.message_finished and message:
                        yield message[0], message[1:]
                        message = b""

    async def _emit(self, event: events.Event) -> None:
        is_answer = (
            isinstance(event, events.CloseConnection) and self._state.state is ConnectionState.REMOTE_CLOSING
        )
        if self._state.state is ConnectionState.OPEN or is_answer:
            await self._request.send(self._state.send(event))
