"""What a fork of the warm process does: it takes a stub's place, and runs what Python was asked to."""

import marshal
import os
import runpy
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from typing import NoReturn

from tenantry.automation.engine.warm import stub


def run_for(connection: socket.socket) -> NoReturn:
    try:
        arguments = _take_place_of_stub(connection)
        connection.sendall(stub.STARTED)
        threading.Thread(target=_follow_stub, args=[connection], daemon=True).start()
        code = _exit_code_of(arguments)
        sys.stdout.flush()
        sys.stderr.flush()
        connection.sendall(bytes([code]))
    finally:
        # It must never return into the server's loop. Nor need it take its modules apart, which is slow.
        os._exit(0)


def _take_place_of_stub(connection: socket.socket) -> list[str]:
    """Takes the stub's standard streams, environment and folder, and returns its arguments."""
    os.setpgid(0, 0)
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    with connection.makefile("rb") as request:
        arguments, environment, folder = marshal.load(request)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    # An import has asked for it, and the answer is kept.
    tempfile.tempdir = None
    return list(arguments)


def _follow_stub(connection: socket.socket) -> None:
    """Raises the signals that the stub passes on. Once the stub is gone, ends this and all that it began."""
    with suppress(OSError):
        while number := connection.recv(1):
            os.kill(os.getpid(), number[0])
    os.killpg(0, signal.SIGKILL)


def _exit_code_of(arguments: list[str]) -> int:
    try:
        _run(arguments)
    except SystemExit as request:
        if isinstance(request.code, int | None):
            return (request.code or 0) % 256
        print(request.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _run(arguments: list[str]) -> None:
    if arguments[:3] == stub.PROVIDER:
        # Imported late, so that the server's `preload` is the one place that loads the product.
        from tenantry.provider.server import start

        start(engine_address=arguments[-1]).wait_for_termination()
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
