"""Runs the service on an event loop of its own, so that it and the web page never wait for each other."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tenantry.automation.controller.autoscaler.backend import Backend
from tenantry.automation.controller.autoscaler.service import Service
from tenantry.automation.controller.logs import EventLog
from tenantry.clients.clock import Clock
from tenantry.hosted_programs.signer import ProbedServer

_THREADS = 32


@contextmanager
def serving(listener: socket.socket, backend: Backend, clock: Clock, log: EventLog) -> Iterator[None]:
    """Serves the autoscalers on the socket, and closes that in the end."""
    threads = ThreadPoolExecutor(_THREADS, "autoscaler")
    service, ended, loop = Service(backend, clock, log, threads), asyncio.Event(), asyncio.new_event_loop()

    async def serve() -> None:
        server = ProbedServer(service)
        await server.start(sock=listener, ssl=service.identities.listening_context())
        await ended.wait()
        server.close()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(serve())

    thread = threading.Thread(target=run, name="autoscalers", daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(ended.set)
        thread.join()
        threads.shutdown(wait=False, cancel_futures=True)
