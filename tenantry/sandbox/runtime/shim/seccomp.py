"""Hands each `connect` of a process to the sandbox, which may put another socket in the caller's place.

This is seccomp's user notification; see seccomp_unotify(2). It needs Linux 5.9.
"""

import ctypes
import fcntl
import os
import select
import struct
from typing import NamedTuple

from tenantry.sandbox.runtime.shim.linux import LIBC, checked

# The numbers of `seccomp` and `connect`.
_SYSTEM_CALLS = {"x86_64": (317, 42), "aarch64": (277, 203)}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NOTIFY, _ALLOW = 0x7FC00000, 0x7FFF0000
_SET_NO_NEW_PRIVILEGES, _SET_FILTER, _NEW_LISTENER = 38, 1, 8
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = _AT_THIS_NUMBER = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")


class Call(NamedTuple):
    """A `connect` that waits for its answer. Answering raises OSError if the caller has gone."""

    listener: int
    id: int
    thread: int
    descriptor: int
    # Where the caller's memory has the address that it dials.
    pointer: int

    def proceed(self) -> None:
        fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, 0, 0, _CONTINUE))

    def finish(self, error: int = 0) -> None:
        fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, 0, -error, 0))

    def replace_socket(self, descriptor: int) -> None:
        request = struct.pack("QIIII", self.id, _AT_THIS_NUMBER, descriptor, self.descriptor, os.O_CLOEXEC)
        fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request)


def intercept_connect() -> int:
    """Returns the descriptor on which the calls of this process and its children arrive."""
    if (machine := os.uname().machine) not in _SYSTEM_CALLS:
        raise OSError(f"real containers run on {' and '.join(_SYSTEM_CALLS)}, not on {machine}")
    seccomp, connect = _SYSTEM_CALLS[machine]
    steps = (
        (_LOAD, 0, 0, 0),
        (_JUMP_IF_EQUAL, 0, 1, connect),
        (_RETURN, 0, 0, _NOTIFY),
        (_RETURN, 0, 0, _ALLOW),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    checked(LIBC.prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))), "prctl")
    return checked(LIBC.syscall(seccomp, _SET_FILTER, _NEW_LISTENER, program), "seccomp")


def receive(listener: int) -> Call | None:
    """Returns the next call, if one waits. Raises EOFError once no process is left to make one."""
    poll = select.poll()
    poll.register(listener)
    events = dict(poll.poll(0)).get(listener, 0)
    if events & select.POLLHUP:
        raise EOFError
    if not events & select.POLLIN:
        return None
    try:
        fields = _NOTIFICATION.unpack(fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size)))
    except FileNotFoundError:
        return None
    return Call(listener, fields[0], fields[1], fields[6], fields[7])
