"""virt-launcher: it boots the Talos image on a VMI's first disk, with the pod's address as the guest's own.

The guest knows only that address, which nothing binds. It listens on a hidden one, to which Services forward.
"""

import asyncio
import base64
from collections.abc import Collection, Iterator
from ipaddress import IPv4Network
from itertools import cycle
from pathlib import Path
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.devices import Devices, Disk
from tenantry.sandbox.faults import Faults
from tenantry.sandbox.kubernetes.client import Json, retry_until_done
from tenantry.sandbox.kubernetes.containers import Container, ExitError
from tenantry.sandbox.kubernetes.host import Hardware
from tenantry.sandbox.kubernetes.quantities import amount
from tenantry.sandbox.sites.kubevirt import importer
from tenantry.sandbox.sites.kubevirt.admission.compute import has_secure_boot
from tenantry.sandbox.sites.kubevirt.admission.defaults import vcpus_of
from tenantry.sandbox.sites.kubevirt.guest import Guest
from tenantry.sandbox.sites.kubevirt.host_cluster import HostCluster
from tenantry.sandbox.sites.kubevirt.objects import (
    CLAIM,
    DATA_VOLUME,
    SECRET,
    SERVICE,
    VMI,
    at,
    claim_name_of,
    place_of,
    uid_of,
)
from tenantry.sandbox.sites.kubevirt.operators.pod_specs import CREATED_BY, hostname_of
from tenantry.sandbox.talos import node
from tenantry.sandbox.talos.machine import Machine, Network

# Talos looks only at the drive of the platform that its image was built for.
_DRIVES = {"nocloud": "cloudInitNoCloud", "openstack": "cloudInitConfigDrive"}
_MASQUERADED = "10.0.2.2"


class Launcher:
    def __init__(
        self, cluster: HostCluster, network: Network, faults: Faults, hidden: IPv4Network, logs: Path
    ) -> None:
        # By the uid of their VMIs.
        self.guests: dict[str, Guest] = {}
        self._cluster = cluster
        self._network = network
        self._faults = faults
        self._free: Iterator[object] = cycle(hidden.hosts())
        self._logs = logs
        # The container of each running guest, by its hidden address.
        self._containers: dict[str, Container] = {}

    def aliases_of(self, hidden: str) -> list[str]:
        """Returns the addresses by which a fault may name a guest: its pod's, and its load balancers'."""
        if (container := self._containers.get(hidden)) is None:
            return [hidden]
        metadata = container.shared.pod["metadata"]
        balanced = [
            ingress["ip"]
            for service in self._cluster.all(SERVICE, metadata["namespace"])
            if (selector := at(service, "spec.selector")) and selector.items() <= metadata["labels"].items()
            for ingress in at(service, "status.loadBalancer.ingress", ())
        ]
        return [container.shared.interface.ip, *balanced]

    async def main(self, container: Container) -> None:
        uid = container.shared.pod["metadata"]["labels"][CREATED_BY]
        vmi = next((each for each in self._cluster.all(VMI) if uid_of(each) == uid), None)
        if vmi is None or uid in self.guests:
            raise ExitError("the domain is gone")
        topology = {part: at(vmi, f"spec.domain.cpu.{part}", 1) for part in ("sockets", "cores", "threads")}
        guest = self.guests[uid] = Guest(topology)
        if fault := self._faults.for_task("launch"):
            await asyncio.sleep(fault.delay)
            if fault.effect != "delay":
                raise ExitError(fault.message)
        drives = await retry_until_done(lambda: self._read_drives(vmi), container.log)
        if not all(drives.values()):
            guest.problem = "userData or networkData is required for no-cloud data source"
            await background.forever()
        hidden = container.shared.interface.listens_at = next(
            address for address in map(str, self._free) if address not in self._containers
        )
        self._containers[hidden], guest.has_started = container, True
        self._cluster.changed.set()
        try:
            async with background.running(self._run(container, vmi, guest, drives)):
                await background.until(lambda: guest.has_shut_down)
        finally:
            del self._containers[hidden]

    async def _read_drives(self, vmi: Json) -> dict[str, bytes]:
        """Returns the user data on each cloud-init drive. A Secret has it under one of two keys."""
        drives = {}
        for volume in vmi["spec"].get("volumes", ()):
            for kind in volume.keys() & _DRIVES.values():
                source = volume[kind]
                encoded = source.get("userDataBase64", "")
                if name := at(source, "secretRef.name"):
                    data = (await self._cluster.client.get(SECRET.path(place_of(vmi)[0], name))).get(
                        "data", {}
                    )
                    encoded = data.get("userdata") or data.get("userData", "")
                user_data = source.get("userData", "").encode() or base64.b64decode(encoded)
                if user_data or not any(key.startswith("networkData") for key in source):
                    drives[kind] = user_data
        return drives

    async def _run(self, container: Container, vmi: Json, guest: Guest, drives: dict[str, bytes]) -> NoReturn:
        spec, hidden = vmi["spec"], container.shared.interface.listens_at
        claim, disk = _boot_disk(spec)
        folder = importer.folder_of(container, claim)
        # The Image Factory's ordinary images are not signed.
        if not (folder and (image := importer.image_in(folder))) or has_secure_boot(spec["domain"]):
            container.log("No bootable device.")
            await background.forever()
        cluster, place = self._cluster, (place_of(vmi)[0], claim)
        size = disk_size(
            cluster.find(CLAIM, *place), cluster.find(DATA_VOLUME, *place), cluster.feature_gates
        )
        system_disk = Disk(f"{at(disk, 'disk.bus')}0", folder.name, size, is_system=True)

        def halt() -> None:
            guest.has_shut_down = True

        def hangs() -> bool:
            return any(map(self._faults.is_unplugged, self.aliases_of(hidden)))

        machine = Machine(
            self._hardware(container, vmi),
            hostname_of(vmi),
            image["talos"],
            image["schematic"],
            image["platform"],
            folder / "talos",
            self._logs / vmi["metadata"]["name"],
            self._network,
            devices=lambda: Devices((system_disk,)),
            user_data=drives.get(_DRIVES.get(image["platform"], ""), b""),
            halt=halt,
        )
        while True:
            await background.until(lambda: not hangs())
            async with background.running(node.run(machine)):
                await background.until(hangs)

    def _hardware(self, container: Container, vmi: Json) -> Hardware:
        domain, interface = vmi["spec"]["domain"], container.shared.interface
        is_masqueraded = any("masquerade" in each for each in at(domain, "devices.interfaces", ()))

        def serials() -> set[str]:
            live = self._cluster.find(VMI, *place_of(vmi))
            ready = {
                each["name"] for each in at(live, "status.volumeStatus", ()) if each.get("phase") == "Ready"
            }
            disks = at(live, "spec.domain.devices.disks", ())
            return {each["serial"] for each in disks if each["name"] in ready and "serial" in each}

        def connects(source: str, dest: str, protocol: str, port: int) -> bool:
            """What arrives at the hidden address was judged on its way through a Service."""
            pod_network = self._network.runtime.management
            return dest == interface.listens_at or pod_network.connects(source, dest, protocol, port)

        return Hardware(
            interface.listens_at,
            at(domain, "firmware.uuid", uid_of(vmi)),
            at(domain, "firmware.serial", ""),
            vcpus_of(vmi["spec"]),
            int(amount(domain["memory"]["guest"])),
            serials,
            connects,
            has_agent_port=True,
            private_address=lambda: _MASQUERADED if is_masqueraded else interface.ip,
            is_behind_nat=True,
            segment=lambda: "pods",
        )


def disk_size(claim: Json | None, data_volume: Json | None, gates: Collection[str]) -> int:
    """A disk that is a file keeps the size that it was imported with, unless KubeVirt expands it."""
    follows_claim = at(claim, "spec.volumeMode") == "Block" or "ExpandDisks" in gates
    imported = None if follows_claim else at(data_volume, "spec.storage.resources.requests.storage")
    return int(amount(imported or at(claim, "status.capacity.storage")))


def _boot_disk(spec: Json) -> tuple[str, Json]:
    """Returns the claim and the disk that the firmware tries first."""
    claims = {each["name"]: claim_name_of(each) for each in spec.get("volumes", ())}
    disks = spec["domain"]["devices"].get("disks", [])
    ordered = sorted((each for each in disks if "bootOrder" in each), key=lambda each: each["bootOrder"])
    disk: Json = next(iter(ordered or disks), {})
    return claims.get(disk.get("name"), ""), disk
