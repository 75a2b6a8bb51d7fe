"""The process that is the sandbox. It takes its folder and its options, and runs until it is told to end."""

import asyncio
import gc
import json
import logging
import os
import random
import secrets
import signal
import socket
import ssl
import sys
from contextlib import AsyncExitStack, suppress
from ipaddress import IPv4Network
from pathlib import Path

import psutil
from aiohttp import web

from tenantry.sandbox import background, control, management
from tenantry.sandbox.certificates import KeyPair, server_context
from tenantry.sandbox.faults import Faults
from tenantry.sandbox.record import (
    CONTROL_PORT,
    FACTORY_PORT,
    PROXMOX_PORT,
    Folder,
    Options,
    SandboxRecord,
    host_address,
    is_alive,
)
from tenantry.sandbox.sites.proxmox import root_shell
from tenantry.sandbox.sites.proxmox.hypervisor import Hypervisor
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.server import Server
from tenantry.sandbox.talos import image_factory

_ADMIN = """
pveum user add admin@pve
pveum acl modify / --roles Administrator --users admin@pve
pveum user token add admin@pve sandbox --privsep 0
pvesh set /cluster/firewall/options --enable 1
"""


def _claim_subnet() -> tuple[IPv4Network, socket.socket]:
    """Picks a free loopback subnet. Whoever listens on a subnet's Proxmox port owns the subnet."""
    for number in random.sample(range(10, 250), 240):
        with suppress(OSError):
            return IPv4Network(f"127.{number}.0.0/16"), socket.create_server(
                (f"127.{number}.0.1", PROXMOX_PORT)
            )
    raise OSError(f"No 127.N.0.1 has port {PROXMOX_PORT} free. The sandbox needs Linux.")


async def _serve(
    services: AsyncExitStack, app: web.Application, listener: socket.socket, tls: ssl.SSLContext | None = None
) -> None:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    services.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener, ssl_context=tls).start()


async def _run(folder: Folder, options: Options) -> None:
    subnet, listener = _claim_subnet()
    address, site = str(subnet[1]), Datacenter(options.proxmox, options.hosts, Faults(), subnet)
    proxmox, hypervisor = Server(site, folder.request_log), Hypervisor(site, subnet, folder.run)
    admin = json.loads(root_shell.run(site, _ADMIN))
    authority = KeyPair.new_authority("Proxmox Virtual Environment (sandbox)")
    folder.authority.write_text(authority.certificate)
    record = SandboxRecord(
        options=options,
        pid=os.getpid(),
        started=psutil.Process().create_time(),
        subnet=subnet,
        control_token=secrets.token_hex(),
        admin_token=f"{admin['full-tokenid']}={admin['value']}",
    )
    async with AsyncExitStack() as services:
        await _serve(
            services, proxmox.application, listener, server_context(authority.issue("pve1", hosts=[address]))
        )
        for index, host in enumerate(site.hosts):
            own = str(host_address(subnet, index))
            tls = server_context(authority.issue(host, hosts=[own, host]))
            await _serve(
                services, proxmox.application_of(host), socket.create_server((own, PROXMOX_PORT)), tls
            )
        await _serve(
            services,
            image_factory.application(
                hypervisor.network.schematics, site.faults, hypervisor.network.extensions
            ),
            socket.create_server((address, FACTORY_PORT)),
        )
        await _serve(
            services,
            control.application(record, site, hypervisor),
            socket.create_server((address, CONTROL_PORT)),
        )
        machine = hypervisor.add_static(str(subnet[10]), "management") if options.management else None
        if machine:
            await management.install(machine)
        await services.enter_async_context(background.running(hypervisor.run()))
        if machine:
            folder.kubeconfig.write_text(await management.kubeconfig_when_ready(machine))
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
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    asyncio.run(_main(Folder(Path(sys.argv[1])), Options.model_validate_json(sys.argv[2])))
