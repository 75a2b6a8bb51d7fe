"""Makes a pod's namespaces, and then sockets and containers in them, as the sandbox asks on stdin.

The network namespace has only a loopback interface, so nothing that is bound or dialled there leaves it.
The shim is process 1 of the pod, and ends when its stdin closes. That kills every container.
"""

import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from tenantry.sandbox.runtime.shim import container, linux


def _enter(folder: Path, hostname: str, address: str) -> None:
    linux.become(0, 0, linux.NETWORK | linux.MOUNTS | linux.HOSTNAME | linux.PROCESSES)
    if child := os.fork():
        os.waitpid(child, 0)
        os._exit(0)
    linux.mount("tmpfs", folder)
    socket.sethostname(hostname)
    linux.set_up_loopback(address)


def _serve(sandbox: socket.socket, folder: Path) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(sandbox, 16, 4)
        if not request:
            return
        if request == b"socket":
            with socket.socket() as made:
                socket.send_fds(sandbox, [request], [made.fileno()])
        elif not os.fork():
            sandbox.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            control = socket.socket(fileno=descriptors[0])
            control.set_inheritable(False)
            container.supervise(folder / "root", control, descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)


def main(folder: Path, hostname: str, address: str) -> None:
    sandbox = socket.socket(fileno=os.dup(0))
    try:
        _enter(folder, hostname, address)
    except OSError as error:
        sandbox.send(str(error).encode())
        return
    files = os.open(folder, os.O_PATH)
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        socket.send_fds(sandbox, [b"ready"], [files, resolver.fileno()])
    os.close(files)
    with suppress(ConnectionError):
        _serve(sandbox, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
