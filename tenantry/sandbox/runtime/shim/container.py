"""Runs one container: a program that is process 1 of its own, and sees only the files that it was given.

Its control socket carries signals in. Out go `started`, with the seccomp listener, `failed` with a reason,
and `exited` with a code. The container is killed when the other end closes that socket.
"""

import json
import os
import select
import signal
import socket
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypedDict

from tenantry.sandbox.runtime.shim import linux, seccomp

START_ERROR = 128

_DEVICES = ("null", "zero", "random", "urandom")


class Mount(TypedDict):
    source: str
    target: str
    is_read_only: bool


class Process(TypedDict):
    command: list[str]
    environment: dict[str, str]
    folder: str
    user: int
    group: int
    # In the order in which they are made.
    mounts: list[Mount]
    is_root_read_only: bool


def supervise(root: Path, control: socket.socket, streams: list[int]) -> NoReturn:
    process: Process = json.loads(control.recv(2**18))
    linux.unshare(linux.PROCESSES | linux.MOUNTS)
    if not (child := os.fork()):
        try:
            _start(process, root, control, streams)
        except (OSError, ValueError) as error:
            control.send(f"failed {error}".encode())
        finally:
            os._exit(START_ERROR)
    for stream in streams:
        os.close(stream)
    ended = os.pidfd_open(child)
    while ended not in select.select([ended, control.fileno()], [], [])[0]:
        number = signal.SIGKILL.value
        with suppress(OSError, ValueError):
            number = int(control.recv(8))
        os.kill(child, number)
        if number == signal.SIGKILL:
            break
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(OSError):
        control.send(f"exited {code if code >= 0 else 128 - code}".encode())
    os._exit(0)


def _start(process: Process, root: Path, control: socket.socket, streams: list[int]) -> NoReturn:
    _make_root(process, root)
    linux.become(process["user"], process["group"])
    linux.die_with_parent()
    os.chroot(root)
    os.chdir(process["folder"])
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    socket.send_fds(control, [b"started"], [seccomp.intercept_connect()])
    command, environment = process["command"], process["environment"]
    # os.execvpe imports a module, and Python's own files are out of sight by now.
    folders = [""] if "/" in command[0] else environment["PATH"].split(":")
    for folder in folders:
        with suppress(FileNotFoundError):
            os.execve(Path(folder, command[0]), command, environment)
    raise OSError(f'exec: "{command[0]}": executable file not found in $PATH')


def _make_root(process: Process, root: Path) -> None:
    def inside(path: str) -> Path:
        return root / os.path.normpath(f"/{path}").lstrip("/")

    linux.mount("tmpfs", root)
    linux.mount("proc", root / "proc", is_read_only=True)
    (root / "tmp").mkdir()
    for device in _DEVICES:
        linux.bind(Path("/dev", device), root / "dev" / device)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        (root / "dev" / name).symlink_to(f"/proc/self/fd/{number}")
    for mount in process["mounts"]:
        linux.bind(Path(mount["source"]), inside(mount["target"]))
    inside(process["folder"]).mkdir(parents=True, exist_ok=True)
    # Only now, since a mount point may have had to be made inside another mount.
    for mount in process["mounts"]:
        if mount["is_read_only"]:
            linux.make_read_only(inside(mount["target"]))
    if process["is_root_read_only"]:
        linux.make_read_only(root)
