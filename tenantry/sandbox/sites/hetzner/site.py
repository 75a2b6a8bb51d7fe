"""Hetzner Cloud, as the sandbox's process runs it: a project for each tenant id, with a Talos snapshot."""

import socket
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from ipaddress import IPv4Network
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.faults import Fault, Faults
from tenantry.sandbox.hypervisor import STATIC_TALOS
from tenantry.sandbox.record import Folder, Options
from tenantry.sandbox.sites.hetzner import fleet, forwarding
from tenantry.sandbox.sites.hetzner.hypervisor import HetznerHypervisor
from tenantry.sandbox.sites.hetzner.model import wiring
from tenantry.sandbox.sites.hetzner.model.catalogue import LOCATIONS
from tenantry.sandbox.sites.hetzner.model.cloud import Cloud
from tenantry.sandbox.sites.hetzner.server import Server
from tenantry.sandbox.sites.interface import Connection, Service
from tenantry.sandbox.talos.image_factory import VANILLA

# As an operator labels a snapshot who follows the steps of `site-setup`.
_SNAPSHOT_LABELS = {"tenantry/talos": STATIC_TALOS.removeprefix("v"), "tenantry/schematic": VANILLA[:32]}


class Site:
    admin_token = ""

    def __init__(self, folder: Folder, _: Options, subnet: IPv4Network) -> None:
        self.faults = Faults()
        self._cloud = Cloud(self.faults, fleet.public_addresses(subnet))
        self._server = Server(self._cloud, folder.request_log)
        self.hypervisor = HetznerHypervisor(self._cloud, self.faults, folder.run)
        for tenant_id in fleet.TENANT_IDS:
            project = self._cloud.add_project(str(tenant_id))
            self._cloud.add_snapshot(project, STATIC_TALOS, VANILLA, _SNAPSHOT_LABELS)
            for read_only, token in ((False, project.token), (True, project.read_only_token)):
                file = fleet.token_file(folder, tenant_id, read_only=read_only)
                file.parent.mkdir(exist_ok=True)
                file.write_text(token)

    def services(self, listener: socket.socket) -> Iterator[Service]:
        yield Service(self._server.application, listener)

    async def run(self) -> NoReturn:
        async with background.running(forwarding.run(self._cloud)):
            await self.hypervisor.run()

    def check(self, fault: Fault) -> None:
        if fault.host and fault.host not in LOCATIONS:
            raise ValueError(f"There is no location {fault.host}; choose from {', '.join(LOCATIONS)}.")

    def as_root(self, script: str) -> str:
        raise ValueError("Hetzner Cloud has no host to log in to. Call its API with a token in run/tokens.")

    def connects(self, connection: Connection) -> bool:
        """The cloud drops whatever has a forged source."""
        return connection.source == connection.sender and wiring.connects(
            self._cloud, connection.source, connection.dest, connection.protocol, connection.port
        )

    def save(self) -> Callable[[], Awaitable[None]]:
        if wiring.servers(self._cloud):
            raise ValueError("A checkpoint cannot hold servers, because their disks are not copied.")
        return partial(self._cloud.restore, self._cloud.save())
