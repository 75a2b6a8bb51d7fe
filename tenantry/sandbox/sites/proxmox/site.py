"""A Proxmox cluster, as the sandbox's process runs it."""

import json
import socket
from collections.abc import Awaitable, Callable, Iterator
from copy import deepcopy
from ipaddress import IPv4Network
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.certificates import KeyPair, server_context
from tenantry.sandbox.faults import Fault, Faults
from tenantry.sandbox.record import PROXMOX_PORT, Folder, Options, host_address
from tenantry.sandbox.sites.interface import Connection, Service
from tenantry.sandbox.sites.proxmox import root_shell, wiring
from tenantry.sandbox.sites.proxmox.hypervisor import ProxmoxHypervisor
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import ApiError
from tenantry.sandbox.sites.proxmox.server import Server

_ADMIN = """
pveum user add admin@pve
pveum acl modify / --roles Administrator --users admin@pve
pveum user token add admin@pve sandbox --privsep 0
pvesh set /cluster/firewall/options --enable 1
"""
# The hypervisor holds on to the faults, and a task that runs cannot be copied.
_NOT_SAVED = ("faults", "tasks")


class Site:
    def __init__(self, folder: Folder, options: Options, subnet: IPv4Network) -> None:
        self.faults = Faults()
        self._subnet = subnet
        self._datacenter = Datacenter(options.proxmox, options.hosts, self.faults, subnet)
        self._server = Server(self._datacenter, folder.request_log)
        self.hypervisor = ProxmoxHypervisor(self._datacenter, subnet, folder.run)
        admin = json.loads(self.as_root(_ADMIN))
        self.admin_token = f"{admin['full-tokenid']}={admin['value']}"
        self._authority = KeyPair.new_authority("Proxmox Virtual Environment (sandbox)")
        folder.authority.write_text(self._authority.certificate)

    def services(self, listener: socket.socket) -> Iterator[Service]:
        issue = self._authority.issue
        tls = server_context(issue("pve1", hosts=[str(self._subnet[1])]))
        yield Service(self._server.application, listener, tls)
        for index, host in enumerate(self._datacenter.hosts):
            own = str(host_address(self._subnet, index))
            tls = server_context(issue(host, hosts=[own, host]))
            yield Service(self._server.application_of(host), socket.create_server((own, PROXMOX_PORT)), tls)

    async def run(self) -> NoReturn:
        await self.hypervisor.run()

    def check(self, fault: Fault) -> None:
        if fault.host and fault.host not in (hosts := self._datacenter.hosts):
            raise ValueError(f"There is no host {fault.host}; choose from {', '.join(hosts)}.")

    def as_root(self, script: str) -> str:
        try:
            return root_shell.run(self._datacenter, script)
        except ApiError as error:
            raise ValueError(str(error)) from None

    def connects(self, connection: Connection) -> bool:
        sender = wiring.vm_at(self._datacenter, connection.sender)
        return wiring.connects(
            self._datacenter, sender, connection.source, connection.dest, connection.protocol, connection.port
        )

    def save(self) -> Callable[[], Awaitable[None]]:
        datacenter = self._datacenter
        if datacenter.vms:
            raise ValueError("A checkpoint cannot hold VMs, because their disks are not copied.")
        state = deepcopy({name: value for name, value in vars(datacenter).items() if name not in _NOT_SAVED})

        async def restore() -> None:
            await background.stop(*(task.work for task in datacenter.tasks.values()))
            datacenter.tasks.clear()
            vars(datacenter).update(deepcopy(state))

        return restore
