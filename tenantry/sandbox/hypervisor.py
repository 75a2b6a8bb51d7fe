"""Keeps a Talos node running for each machine that has power: a site's own, and the static ones."""

import asyncio
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.faults import Faults
from tenantry.sandbox.kubernetes import egress
from tenantry.sandbox.kubernetes.host import Hardware
from tenantry.sandbox.kubernetes.runtime import Runtime
from tenantry.sandbox.talos import image_factory, node
from tenantry.sandbox.talos.machine import Machine, Network

STATIC_TALOS = "v1.12.6"

# What runs on each machine with power, by a key that changes whenever its power is cycled.
Powered = Mapping[object, Callable[[], background.Work]]


class Hypervisor(ABC):
    def __init__(self, faults: Faults, folder: Path) -> None:
        self.network = Network(
            faults.delay_of, faults.cannot_register, runtime=Runtime(faults, folder / "disks")
        )
        self._faults = faults
        self._folder = folder
        self._static: dict[str, Machine] = {}
        self._nodes: dict[object, asyncio.Task[None]] = {}
        self._syncing = asyncio.Lock()

    @abstractmethod
    def _powered_guests(self) -> Powered: ...

    @abstractmethod
    def _discard_disks(self) -> None:
        """Erases the disks of the site's machines that no longer exist."""

    @abstractmethod
    def _connects(self, source: str, dest: str, protocol: str, port: int) -> bool: ...

    @property
    def static_addresses(self) -> set[str]:
        return set(self._static)

    def add_static(self, address: str, name: str | None = None) -> Machine:
        name = name or f"talos-{address.replace('.', '-')}"
        hardware = Hardware(address, str(uuid.uuid4()), "", 16, 64 * 2**30, set, self._connects)
        disk, output = self._folder / "disks" / name, self._folder / "logs" / name
        machine = Machine(
            hardware, name, STATIC_TALOS, image_factory.VANILLA, "metal", disk, output, self.network
        )
        return self._static.setdefault(address, machine)

    async def remove_static(self, addresses: set[str]) -> None:
        """Unplugs these machines and erases their disks. Returns when only what has power still runs."""
        removed = [self._static.pop(address) for address in addresses]
        await self._sync()
        for machine in removed:
            shutil.rmtree(machine.disk, ignore_errors=True)

    async def run(self) -> NoReturn:
        proxy = background.start(
            egress.serve(self.network.proxy, self.network.runtime, self.network.hosts_at)
        )
        try:
            while True:
                await self._sync()
                await asyncio.sleep(0.1)
        finally:
            await background.stop(proxy, *self._nodes.values())

    async def _sync(self) -> None:
        """Stops the nodes that have lost power, and boots those that have gained it."""
        async with self._syncing:
            powered, nodes = {**self._powered_guests(), **self._powered_static()}, self._nodes
            await background.stop(*(nodes.pop(key) for key in nodes.keys() - powered.keys()))
            self._discard_disks()
            for key in powered.keys() - nodes.keys():
                nodes[key] = background.start(powered[key]())

    def _powered_static(self) -> Powered:
        return {
            address: partial(node.run, machine)
            for address, machine in self._static.items()
            if not self._faults.is_unplugged(address)
        }
