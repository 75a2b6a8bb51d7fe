"""The one part of the kubelets' API that exists: container logs.

An API server sends all its outgoing connections to this proxy, which serves that and dials nothing.
"""

import asyncio
import re
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from yarl import URL

from tenantry.sandbox import background
from tenantry.sandbox.certificates import KeyPair, server_context

_LINES_KEPT = 1000

Lines = deque[tuple[float, str]]


@dataclass
class ContainerLog:
    current: Lines = field(default_factory=lambda: deque(maxlen=_LINES_KEPT))
    # Of the last run that ended.
    previous: Lines = field(default_factory=deque)

    def text(self, query: Mapping[str, str]) -> str:
        since = time.time() - float(query.get("sinceSeconds", "inf"))
        run = self.previous if query.get("previous") == "true" else self.current
        lines = [f"{line}\n" for moment, line in run if moment >= since]
        return "".join(lines[max(0, len(lines) - int(query.get("tailLines", len(lines)))) :])


# By NAMESPACE/POD/CONTAINER.
Logs = Mapping[str, ContainerLog]


async def serve(socket_name: str, logs_at: Callable[[str], Logs | None]) -> NoReturn:
    """Serves container logs to the API servers. `logs_at` finds a running node's logs by its node IP."""
    tls = server_context(KeyPair.new_authority("kubelet").issue("kubelet"))

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            asked = re.match(r"CONNECT (\S+):10250 ", (await reader.readuntil(b"\r\n\r\n")).decode())
            if asked and (logs := logs_at(asked[1])) is not None:
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await writer.start_tls(tls)
                request = (await reader.readuntil(b"\r\n\r\n")).decode()
                writer.write(_answer(logs, URL(request.split()[1])))
                await writer.drain()
        writer.close()

    async with await asyncio.start_unix_server(handle, f"\0{socket_name}"):
        await background.forever()


def _answer(logs: Logs, url: URL) -> bytes:
    log = logs.get(url.path.removeprefix("/containerLogs/"))
    status, body = ("200 OK", log.text(url.query).encode()) if log else ("404 Not Found", b"not simulated")
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body
