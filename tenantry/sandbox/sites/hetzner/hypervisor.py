"""Boots a Talos node on each server that has power.

Every project may use the same private addresses, so a node listens only on its public one. Its private
address decides what it advertises and whom it reaches.
"""

import shutil
import uuid
from functools import partial
from pathlib import Path

from tenantry.sandbox import background
from tenantry.sandbox.devices import Devices, Disk
from tenantry.sandbox.faults import Faults
from tenantry.sandbox.hypervisor import Hypervisor, Powered
from tenantry.sandbox.kubernetes.host import Hardware
from tenantry.sandbox.sites.hetzner.model import wiring
from tenantry.sandbox.sites.hetzner.model.cloud import Cloud
from tenantry.sandbox.sites.hetzner.model.project import Project
from tenantry.sandbox.sites.hetzner.model.resources import Server
from tenantry.sandbox.talos import node
from tenantry.sandbox.talos.machine import Machine


class HetznerHypervisor(Hypervisor):
    def __init__(self, cloud: Cloud, faults: Faults, folder: Path) -> None:
        super().__init__(faults, folder)
        self._cloud = cloud
        self._disks: dict[int, Path] = {}

    def _powered_guests(self) -> Powered:
        return {
            (server.id, server.boots): partial(self._boot, project, server)
            for project, server in wiring.servers(self._cloud)
            if server.has_power
            and not self._faults.is_unplugged(wiring.public_address(project, server) or "")
        }

    def _discard_disks(self) -> None:
        for gone in self._disks.keys() - {server.id for _, server in wiring.servers(self._cloud)}:
            shutil.rmtree(self._disks.pop(gone), ignore_errors=True)

    def _connects(self, source: str, dest: str, protocol: str, port: int) -> bool:
        # A load balancer dials only what it may reach, perhaps through the private network.
        is_forwarded = any(source == each.ipv4 for _, each in wiring.load_balancers(self._cloud))
        return is_forwarded or wiring.connects(self._cloud, source, dest, protocol, port)

    async def _boot(self, project: Project, server: Server) -> None:
        address, image = wiring.public_address(project, server), server.image
        if not (address and image.talos and image.schematic):
            background.log.warning("%s runs, but lacks a Talos snapshot or a public address", server.name)
            return
        hardware = Hardware(
            address,
            str(uuid.uuid5(uuid.NAMESPACE_OID, str(server.id))),
            str(server.id),
            server.type.cores,
            int(server.type.memory * 2**30),
            lambda: {each.linux_device for each in project.volumes.values() if each.server == server.id},
            self._connects,
            has_agent_port=True,
            private_address=lambda: next(iter(server.private.values()), ""),
            segment=lambda: f"network-{next(iter(server.private), 0)}",
            metadata={"instance-id": str(server.id), "location": server.location.name},
        )
        self._disks[server.id] = disk = self._folder / "disks" / str(server.id)
        system_disk = Disk("scsi0", str(server.id), server.disk * 10**9, is_system=True)
        await node.run(
            Machine(
                hardware,
                server.name.partition(".")[0],
                image.talos,
                image.schematic,
                "hcloud",
                disk,
                self._folder / "logs" / server.name,
                self.network,
                devices=partial(Devices, (system_disk,)),
                user_data=server.user_data,
                halt=server.power_off,
            )
        )
