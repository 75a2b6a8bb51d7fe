"""The proxy to which the API servers of Talos nodes send all their outgoing connections.

It serves the kubelets' API and what the sandbox has in its own process, and dials nothing.
"""

import asyncio
import os
import re
import socket
import struct
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NoReturn

from tenantry.sandbox import background, relay
from tenantry.sandbox.certificates import KeyPair, server_context
from tenantry.sandbox.kubernetes.api import server
from tenantry.sandbox.kubernetes.host import Host
from tenantry.sandbox.kubernetes.runtime import Runtime
from tenantry.sandbox.runtime.pods import KUBELET_PORT

_CONNECTED = b"HTTP/1.1 200 OK\r\n\r\n"


async def serve(socket_name: str, runtime: Runtime, hosts_at: Callable[[str], list[Host]]) -> NoReturn:
    tls = server_context(KeyPair.new_authority("kubelet").issue("kubelet"))

    async def handle(connection: relay.Connection) -> None:
        reader, writer = connection
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            asked = re.match(rb"CONNECT ((\S+):(\d+)) ", await reader.readuntil(b"\r\n\r\n"))
            if not (asked and _is_own_user(writer)):
                return
            if connect := runtime.in_process.get(asked[1].decode()):
                far = await connect()
                writer.write(_CONNECTED)
                await relay.join(connection, far)
            elif int(asked[3]) == KUBELET_PORT and (hosts := hosts_at(asked[2].decode())):
                writer.write(_CONNECTED)
                await writer.start_tls(tls)
                await server.answer(connection, hosts)

    with closing(await asyncio.start_unix_server(relay.accepting(handle), f"\0{socket_name}")):
        await background.forever()


def _is_own_user(writer: asyncio.StreamWriter) -> bool:
    """An abstract socket has no permissions, and this one leads into containers."""
    credentials = struct.Struct("iII")
    raw = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    return bool(credentials.unpack(raw)[1] == os.geteuid())
