"""The process that is the sandbox. It runs until it is told to end.

Its arguments are its folder and its options. On stdin it gets the user's environment, for building programs.
"""

import asyncio
import gc
import json
import logging
import os
import random
import resource
import secrets
import signal
import socket
import sys
from contextlib import AsyncExitStack, suppress
from ipaddress import IPv4Network
from pathlib import Path

import psutil
from aiohttp import web

from tenantry.sandbox import background, control, management
from tenantry.sandbox.record import (
    API_PORT,
    CONTROL_PORT,
    FACTORY_PORT,
    Folder,
    Options,
    SandboxRecord,
    is_alive,
)
from tenantry.sandbox.sites import kinds
from tenantry.sandbox.sites.interface import ManagementAddOn, Service
from tenantry.sandbox.talos import image_factory


def _claim_subnet() -> tuple[IPv4Network, socket.socket]:
    """Picks a free loopback subnet. Whoever listens on a subnet's API port owns the subnet."""
    for number in random.sample(range(10, 250), 240):
        with suppress(OSError):
            return IPv4Network(f"127.{number}.0.0/16"), socket.create_server((f"127.{number}.0.1", API_PORT))
    raise OSError(f"No 127.N.0.1 has port {API_PORT} free. The sandbox needs Linux.")


async def _serve(services: AsyncExitStack, service: Service) -> None:
    runner = web.AppRunner(service.application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    services.push_async_callback(runner.cleanup)
    await web.SockSite(runner, service.listener, ssl_context=service.tls).start()


async def _run(folder: Folder, options: Options) -> None:
    subnet, listener = _claim_subnet()
    address, site = str(subnet[1]), kinds.simulate(folder, options, subnet)
    hypervisor = site.hypervisor
    hypervisor.network.runtime.images.build_environment = json.load(sys.stdin)
    record = SandboxRecord(
        options=options,
        pid=os.getpid(),
        started=psutil.Process().create_time(),
        subnet=subnet,
        control_token=secrets.token_hex(),
        admin_token=site.admin_token,
    )
    factory = image_factory.application(
        hypervisor.network.schematics, site.faults, hypervisor.network.extensions
    )
    async with AsyncExitStack() as services:
        for service in (
            *site.services(listener),
            Service(factory, socket.create_server((address, FACTORY_PORT))),
            Service(control.application(record, site), socket.create_server((address, CONTROL_PORT))),
        ):
            await _serve(services, service)
        machine = hypervisor.add_static(str(subnet[10]), "management") if options.management else None
        if machine:
            await management.install(machine)
        await services.enter_async_context(background.running(site.run()))
        if machine:
            folder.kubeconfig.write_text(await management.kubeconfig_when_ready(machine))
            await services.enter_async_context(background.running(management.run_add_ons(machine, subnet)))
            if isinstance(site, ManagementAddOn):
                await services.enter_async_context(site.installed_in(machine))
        draft = folder.record.with_suffix(".draft")
        draft.write_text(record.model_dump_json())
        draft.rename(folder.record)
        await background.forever()


async def _main(folder: Folder, options: Options) -> None:
    owner = psutil.Process(options.owner) if options.owner else None
    sandbox = background.start(_run(folder, options))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, sandbox.cancel)
    await background.until(
        lambda: sandbox.done() or (owner and not is_alive(owner)) or not folder.marker.exists()
    )
    await background.stop(sandbox)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # a long list is many objects, and no garbage
    # Each hosted tenant takes about 100 descriptors, and the usual soft limit is 1024.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    asyncio.run(_main(Folder(Path(sys.argv[1])), Options.model_validate_json(sys.argv[2])))
