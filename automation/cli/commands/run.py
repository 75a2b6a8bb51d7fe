import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

import click
from aiohttp import web

from tenantry.automation.cli import options
from tenantry.automation.controller.controller import Controller
from tenantry.automation.controller.follower import Follower
from tenantry.automation.controller.logs import log_to_stderr
from tenantry.automation.controller.scheduling import ThreadScheduler
from tenantry.automation.controller.sources import source_for
from tenantry.automation.controller.web import Server, is_loopback
from tenantry.automation.engine import run_folders
from tenantry.automation.engine.planner import Planner
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.backend import backend_of
from tenantry.automation.reconcile.dependencies import Dependencies
from tenantry.clients.kubernetes.watching.watcher import Watcher
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import DEFAULT_FOLDER, Fleet
from tenantry.fleet.secret_variables import API_TOKEN, WEBHOOK_SECRET
from tenantry.toolchain import tools

_MIN_SECRET_LENGTH = 16


@click.command()
@options.fleet
@click.option(
    "--repository",
    metavar="URL",
    envvar="TENANTRY_REPOSITORY",
    help="Default: what the fleet's checkout pulls from; without a checkout, the fleet's folder itself.",
)
@click.option("--branch", metavar="NAME", help="Default: the checkout's, or the repository's default.")
@click.option(
    "--path", "inside", metavar="DIR", help=f"The fleet, in --repository. Default: {DEFAULT_FOLDER}."
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8470",
    show_default=True,
    help=f"For the page, API, metrics and webhook. Anything but loopback needs {API_TOKEN}.",
)
@click.option(
    "--listen-autoscalers",
    metavar="HOST:PORT",
    help="For the tenants' autoscalers, with mutual TLS. Default: none are served.",
)
@click.option(
    "--parallel",
    type=click.IntRange(1, 256),
    default=8,
    show_default=True,
    help="How many tenants to work on at once.",
)
@click.option(
    "--log", "form", type=click.Choice(["json", "text"]), help="Default: text in a terminal, else json."
)
@options.verbose
def run(
    folder: Path,
    repository: str | None,
    branch: str | None,
    inside: str | None,
    listen: str,
    listen_autoscalers: str | None,
    parallel: int,
    form: str | None,
) -> None:
    """It stays until SIGTERM or Ctrl-C. docs/runner.md says what it reacts to."""
    if inside and not repository:
        raise InputError("--path goes with --repository. In a checkout, name the folder with --fleet.")
    token, secret = _secret(API_TOKEN), _secret(WEBHOOK_SECRET)
    log = log_to_stderr(as_json=form == "json" if form else not sys.stderr.isatty())
    # It would print a traceback for every malformed request.
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        listener = stack.enter_context(_listener("--listen", listen, is_guarded=bool(token)))
        for_autoscalers = None
        if listen_autoscalers is not None:
            for_autoscalers = stack.enter_context(_listener("--listen-autoscalers", listen_autoscalers))
        scratch = stack.enter_context(run_folders.new())
        source = source_for(folder, repository, branch, inside or DEFAULT_FOLDER)
        report_install = partial(log.info, event="tools")
        installed = tools.install(report_install)
        # Runs of different commits share one planner, so that they count each other's machines.
        planner = Planner()

        def make_runner(fleet: Fleet) -> Runner:
            return Runner(fleet, backend_of(fleet), installed, {}, planner, report_install=report_install)

        follower = Follower(source, folder.absolute(), scratch, log, make_runner, Dependencies())
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        controller = Controller(follower, parallel, log, ThreadScheduler(), Watcher())
        message = f"following {source}, with records in {follower.stores.records}. The page is at {url}"
        log.info(message, event="started", url=url, replica=controller.identity)
        if for_autoscalers:
            stack.enter_context(_serving_autoscalers(controller, for_autoscalers))
        elif (management := controller.assessor.desired.fleet.file.management) and management.autoscaler:
            problem = "fleet.yaml has `management.autoscaler`, but this replica serves no autoscaler"
            log.warning(f"{problem}. Start it with --listen-autoscalers HOST:PORT", event="autoscalers")
        asyncio.run(_serve(controller, Server(controller, token, secret), listener))


def _serving_autoscalers(controller: Controller, listener: socket.socket) -> AbstractContextManager[None]:
    # gRPC takes time and memory to import, and most fleets have no autoscaler.
    from tenantry.automation.controller.autoscaler import backend, server

    port = listener.getsockname()[1]
    controller.log.info(f"serving the autoscalers on port {port}", event="autoscalers", port=port)
    return server.serving(listener, backend.Backend(controller), controller.follower.clock, controller.log)


async def _serve(controller: Controller, server: Server, listener: socket.socket) -> None:
    ended = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, ended.set)
    runner = web.AppRunner(server.application(), access_log=None, shutdown_timeout=1, auto_decompress=False)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    passing_on = asyncio.create_task(server.pass_on_pushes())
    controller.start()
    try:
        await ended.wait()
    finally:
        passing_on.cancel()
        await asyncio.to_thread(controller.stop)
        await runner.cleanup()


def _secret(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if 0 < len(value) < _MIN_SECRET_LENGTH:
        raise InputError(
            f"{variable} needs at least {_MIN_SECRET_LENGTH} characters. Try: openssl rand -hex 24"
        )
    return value


def _listener(flag: str, address: str, *, is_guarded: bool = True) -> socket.socket:
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise InputError(f"{flag} {address!r} is not an address with a port, such as 127.0.0.1:8470.")
    if not (is_guarded or is_loopback(host)):
        raise InputError(f"To listen on {host}, set {API_TOKEN}: the page shows the whole fleet.")
    try:
        return socket.create_server(
            (host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {address}: {os.strerror(error.errno or 0)}. Choose another {flag}."
        ) from None
