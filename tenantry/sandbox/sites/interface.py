"""What a kind of site gives the process of the sandbox."""

import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, Protocol, runtime_checkable

from aiohttp import web

from tenantry.sandbox.faults import Fault, Faults
from tenantry.sandbox.hypervisor import Hypervisor
from tenantry.sandbox.talos.machine import Machine


class Service(NamedTuple):
    application: web.Application
    listener: socket.socket
    tls: ssl.SSLContext | None = None


@dataclass(frozen=True)
class Connection:
    sender: str
    # The address that the sender claims to have.
    source: str
    dest: str
    protocol: str
    port: int


class SimulatedSite(Protocol):
    """Is made from the sandbox's folder, options and subnet. A method refuses by raising ValueError."""

    faults: Faults
    # An administrator's credential, if the site has one that spans its tenants.
    admin_token: str

    @property
    def hypervisor(self) -> Hypervisor: ...

    def services(self, listener: socket.socket) -> Iterator[Service]:
        """Yields the site's APIs. The main one listens on `listener`."""

    async def run(self) -> NoReturn:
        """Runs the machines, and whatever else of the site works unasked."""

    def check(self, fault: Fault) -> None:
        """Refuses a fault whose target the site does not have."""

    def as_root(self, script: str) -> str: ...

    def connects(self, connection: Connection) -> bool: ...

    def save(self) -> Callable[[], Awaitable[None]]:
        """Returns what puts the site back as it is now. It is refused while the site has machines."""


@runtime_checkable
class ManagementAddOn(Protocol):
    """A site that is part of the management cluster."""

    def installed_in(self, management: Machine) -> AbstractAsyncContextManager[None]:
        """Is entered once that cluster answers, and then waits until the site can be used."""
