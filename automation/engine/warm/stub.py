"""Stands in for Python under Pulumi. It is run as a script, and imports as little as it can."""

import marshal
import os
import signal
import socket
import sys
from contextlib import suppress

PYTHON_VARIABLE = "TENANTRY_PYTHON"
FOLDER_VARIABLE = "TENANTRY_WARM_FOLDER"
SOCKET = "socket"
PROVIDER = ["-P", "-m", "tenantry.provider"]
# A fork sends this byte before it does anything, and one more at its end, which is its exit code.
STARTED = b"+"

_PROGRAM = "pulumi-language-python-exec"
# The others that anyone sends end the stub, and so the fork.
_FORWARDED_SIGNALS = signal.SIGINT, signal.SIGUSR1
_KILLED = 128 + signal.SIGKILL
_PARENT_POLL_SECONDS = 0.5


def main(arguments: list[str]) -> None:
    parent = os.getppid()
    if arguments[:3] == PROVIDER or (arguments and arguments[0].endswith(_PROGRAM)):
        with socket.socket(socket.AF_UNIX) as connection:
            if _start_fork(connection, arguments):
                sys.exit(_exit_code_of_fork(connection, parent))
    python = os.environ[PYTHON_VARIABLE]
    os.execv(python, [python, *arguments])


def _start_fork(connection: socket.socket, arguments: list[str]) -> bool:
    with suppress(OSError):
        folder = os.open(os.environ[FOLDER_VARIABLE], os.O_PATH)
        # Once the folder is gone, anyone could make one of that name.
        if os.fstat(folder).st_uid == os.getuid():
            # A socket's whole path may have only 107 bytes.
            connection.connect(f"/proc/self/fd/{folder}/{SOCKET}")
            socket.send_fds(connection, [b"\0"], [0, 1, 2])
            connection.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))  # noqa: PTH109
            return connection.recv(1) == STARTED
    return False


def _exit_code_of_fork(connection: socket.socket, parent: int) -> int:
    def forward(number: int, _: object) -> None:
        with suppress(OSError):
            connection.send(bytes([number]))

    for number in _FORWARDED_SIGNALS:
        signal.signal(number, forward)
    connection.settimeout(_PARENT_POLL_SECONDS)
    # If Pulumi is killed, work that went on would race with the next run.
    with suppress(ConnectionError):
        while os.getppid() == parent:
            with suppress(TimeoutError):
                code = connection.recv(1)
                return code[0] if code else _KILLED
    return _KILLED


if __name__ == "__main__":
    main(sys.argv[1:])
