"""Makes the TCP connections that a container asks for, and hands it the connected sockets.

The sandbox decides on each connection, but carries none of its bytes.
"""

import asyncio
import errno
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.runtime.namespaces import Namespaces
from tenantry.sandbox.runtime.shim import seccomp

# Takes an address and a port. Returns the connected socket, or None if the address is the pod's own.
# Raises TimeoutError if the packets would be dropped.
Dial = Callable[[str, int], Awaitable[socket.socket | None]]

_LINUX_GIVES_UP_SECONDS = 127


async def serve(listener: int, namespaces: Namespaces, dial: Dial) -> NoReturn:
    """Answers the calls that arrive on a seccomp listener."""
    loop, answers = asyncio.get_running_loop(), set[asyncio.Task[None]]()

    def take() -> None:
        try:
            if call := seccomp.receive(listener):
                answers.add(task := background.start(_answer(call, namespaces, dial)))
                task.add_done_callback(answers.discard)
        except EOFError:
            loop.remove_reader(listener)

    loop.add_reader(listener, take)
    try:
        await background.forever()
    finally:
        loop.remove_reader(listener)
        await background.stop(*answers)


async def _answer(call: seccomp.Call, namespaces: Namespaces, dial: Dial) -> None:
    # An error that gets this far means that the caller has ended, or that a signal made it start again.
    with suppress(OSError):
        try:
            target = _target_of(call)
            connected = await dial(*target) if target else None
        except TimeoutError:
            await _leave_unanswered(call, namespaces)
        except OSError as error:
            call.finish(error.errno or errno.ECONNREFUSED)
        else:
            if connected is None:
                call.proceed()
                return
            with connected:
                connected.setblocking(_is_blocking(call))
                call.replace_socket(connected.fileno())
            call.finish()


async def _leave_unanswered(call: seccomp.Call, namespaces: Namespaces) -> None:
    """Gives the caller a connection whose first packet is dropped: it goes to a listener that is full."""
    if _is_blocking(call):
        await asyncio.sleep(_LINUX_GIVES_UP_SECONDS)
        call.finish(errno.ETIMEDOUT)
        return
    with ExitStack() as held:
        full, filler, waiting = [held.enter_context(await namespaces.new_socket()) for _ in range(3)]
        full.bind(("127.0.0.1", 0))
        full.listen(0)
        await asyncio.get_running_loop().sock_connect(filler, full.getsockname())
        waiting.connect_ex(full.getsockname())
        call.replace_socket(waiting.fileno())
        call.finish(errno.EINPROGRESS)
        waiting.close()
        await asyncio.sleep(_LINUX_GIVES_UP_SECONDS)


def _target_of(call: seccomp.Call) -> tuple[str, int] | None:
    """Returns what is dialled, unless that is something other than IPv4 by TCP."""
    process = Path("/proc", str(call.thread))
    if not os.getxattr(process / "fd" / str(call.descriptor), "system.sockprotoname").startswith(b"TCP"):
        return None
    with (process / "mem").open("rb", buffering=0) as memory:
        raw = os.pread(memory.fileno(), 24, call.pointer)
    (family,), (port,) = struct.unpack_from("H", raw), struct.unpack_from("!H", raw, 2)
    if family == socket.AF_INET:
        return str(IPv4Address(raw[4:8])), port
    mapped = IPv6Address(raw[8:24]).ipv4_mapped if family == socket.AF_INET6 else None
    return (str(mapped), port) if mapped else None


def _is_blocking(call: seccomp.Call) -> bool:
    words = Path(f"/proc/{call.thread}/fdinfo/{call.descriptor}").read_text().split()
    return not int(words[words.index("flags:") + 1], 8) & os.O_NONBLOCK
