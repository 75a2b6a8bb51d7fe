"""One HTTP request to a kubelet. Its connection may be upgraded, and serves no second request."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

from yarl import URL

from tenantry.sandbox import relay


class RefusalError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Request:
    connection: relay.Connection
    head: bytes
    method: str
    url: URL

    @classmethod
    async def read(cls, connection: relay.Connection) -> Self:
        head = await connection[0].readuntil(b"\r\n\r\n")
        method, target = head.decode().split(maxsplit=2)[:2]
        return cls(connection, head, method, URL(target, encoded=True))

    @property
    def is_websocket(self) -> bool:
        return "websocket" in map(str.lower, self.header("upgrade"))

    def header(self, name: str) -> list[str]:
        lines = (line.partition(":") for line in self.head.decode().splitlines()[1:])
        return [each.strip() for key, _, text in lines if key.lower() == name for each in text.split(",")]

    def begin_reply(self, status: HTTPStatus, *headers: str) -> None:
        lines = [f"HTTP/1.1 {status.value} {status.phrase}", *(headers or ["Connection: close"]), "", ""]
        self.connection[1].write("\r\n".join(lines).encode())

    async def send(self, data: bytes) -> None:
        if self.connection[1].is_closing():
            raise ConnectionResetError("the client has gone")
        self.connection[1].write(data)
        await self.connection[1].drain()
