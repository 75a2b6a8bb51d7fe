"""The warm process: it imports what runs need, and then forks for each stub that connects.

Its argument is the descriptor of a listening socket. It ends when its standard input is closed.
"""

import gc
import importlib
import os
import pkgutil
import select
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress

import psutil
from pydantic import BaseModel

from tenantry import sites
from tenantry.automation.engine.warm import fork

# By default the garbage collector would scan a run's many long-lived objects often.
_GC_THRESHOLD = 50_000


def preload() -> None:
    """Imports the program, our provider and every kind of site, and builds their models' validators."""
    gc.disable()
    of_sites = pkgutil.walk_packages(sites.__path__, f"{sites.__name__}.", onerror=lambda _: None)
    for name in (
        "tenantry.components.program",
        "tenantry.provider.server",
        *(each.name for each in of_sites),
    ):
        # A kind's extra may not be installed. A run that needs it says so.
        with suppress(ImportError):
            importlib.import_module(name)
    for model in set(_subclasses_of(BaseModel)):
        if model.__module__.startswith("tenantry."):
            model.model_rebuild(raise_errors=False)
    # A collection in a fork would otherwise write to every object, and so copy all the memory.
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    gc.enable()


def serve(listener: socket.socket) -> None:
    # A fork has only the thread that made it, and any lock that another held stays locked. gRPC starts its
    # threads with the first channel, which only a fork opens.
    if psutil.Process().num_threads() > 1:
        sys.exit("An import has started a thread, so it is not safe to fork.")
    signal.signal(signal.SIGCHLD, _reap)
    # `select` would refuse the high number that a controller's descriptor may have.
    inputs = select.poll()
    for each in (sys.stdin, listener):
        inputs.register(each, select.POLLIN)
    while sys.stdin.fileno() not in dict(inputs.poll()):
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                listener.close()
                fork.run_for(connection)


def _subclasses_of(model: type[BaseModel]) -> Iterator[type[BaseModel]]:
    for each in model.__subclasses__():
        yield each
        yield from _subclasses_of(each)


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


if __name__ == "__main__":
    preload()
    serve(socket.socket(fileno=int(sys.argv[1])))
