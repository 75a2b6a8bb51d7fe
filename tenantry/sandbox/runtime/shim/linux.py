"""The system calls for namespaces and mounts that Python lacks."""

import ctypes
import os
import signal
import socket
import struct
from pathlib import Path

MOUNTS, HOSTNAME, USERS, PROCESSES, NETWORK = 0x20000, 0x4000000, 0x10000000, 0x20000000, 0x40000000

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 0x1, 0x20, 0x1000, 0x4000
# What a user namespace may not clear on a mount that it inherited. The kernel keeps the atime flags itself.
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
_SET_PARENT_DEATH_SIGNAL = 1

LIBC = ctypes.CDLL(None, use_errno=True)


def checked(result: int, action: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{action}: {os.strerror(number)}")
    return result


def unshare(namespaces: int) -> None:
    checked(LIBC.unshare(namespaces), "unshare")


def become(user: int, group: int, namespaces: int = 0) -> None:
    """Enters a new user namespace, in which this process has these ids and no other id exists."""
    maps = {
        "uid_map": f"{user} {os.geteuid()} 1",
        "setgroups": "deny",
        "gid_map": f"{group} {os.getegid()} 1",
    }
    unshare(USERS | namespaces)
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)


def die_with_parent() -> None:
    LIBC.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def mount(kind: str, target: Path, *, is_read_only: bool = False) -> None:
    target.mkdir(parents=True, exist_ok=True)
    _mount(kind, target, kind, _LOCKED_FLAGS | _READ_ONLY if is_read_only else 0)


def bind(source: Path, target: Path) -> None:
    if not target.exists():
        (target if source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
        target.touch()
    _mount(str(source), target, "", _BIND | _RECURSIVE)


def make_read_only(target: Path) -> None:
    _mount("", target, "", _REMOUNT | _BIND | _READ_ONLY | os.statvfs(target).f_flag & _LOCKED_FLAGS)


def set_up_loopback(address: str) -> None:
    """Gives the only interface this address, and lets a socket there stand for a peer at any other."""
    new_link, new_address, new_route, loopback = 16, 20, 24, 1
    local_table, static, host_scope, local_route = 255, 4, 254, 2
    attribute = struct.Struct("HH4s")
    messages = {
        new_link: struct.pack("BxHiII", 0, 0, loopback, 1, 1),
        new_address: struct.pack("BBBBI", socket.AF_INET, 32, 0, 0, loopback)
        + attribute.pack(attribute.size, 2, socket.inet_aton(address)),
        new_route: struct.pack(
            "8BI", socket.AF_INET, 0, 0, 0, local_table, static, host_scope, local_route, 0
        )
        + attribute.pack(attribute.size, 4, struct.pack("i", loopback)),
    }
    request_with_answer, create = 0x5, 0x400
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
        for kind, body in messages.items():
            flags = request_with_answer | (0 if kind == new_link else create)
            kernel.send(struct.pack("IHHII", 16 + len(body), kind, flags, 0, 0) + body)
            if number := -struct.unpack_from("i", kernel.recv(1024), 16)[0]:
                raise OSError(number, f"set up the loopback interface: {os.strerror(number)}")


def _mount(source: str, target: Path, kind: str, flags: int) -> None:
    result = LIBC.mount(source.encode(), bytes(target), kind.encode(), ctypes.c_ulong(flags), None)
    checked(result, f"mount {source} at {target}")
