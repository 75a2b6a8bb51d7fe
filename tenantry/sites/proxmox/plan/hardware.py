"""How a pool's data disks, NICs and devices appear in a VM's config, and what a live VM lacks of them.

Data disks are on the VirtIO bus, since the CSI driver takes any free SCSI slot. Each is known by its serial
number, so the order of a pool's `disks` does not matter.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tenantry.fleet.plan.cluster import DataDisk
from tenantry.fleet.schema.tenant_file import Nodes
from tenantry.fleet.schema.values import GIB
from tenantry.sites.proxmox.plan.layout import Nic
from tenantry.sites.proxmox.plan.ledger import NodeHardware, RecordedDisk
from tenantry.sites.proxmox.plan.snapshot import VmConfig, drive_size, properties
from tenantry.sites.proxmox.settings import ProxmoxSettings

DATA_DRIVES = tuple(f"virtio{index}" for index in range(16))
# Proxmox's default, less `network`. With that, a change of NICs would unplug them on all nodes at once.
HOTPLUG = "disk,usb"
_LONGEST_SERIAL = 20


class AttachedDisk(NamedTuple):
    drive: str
    storage: str
    size: int


def wanted_hardware(site: ProxmoxSettings, pool: Nodes, before: NodeHardware) -> NodeHardware:
    """Returns the hardware for a node of the pool that has had `before`.

    A disk that names no storage stays where it was made, whatever becomes of the site's `dataDisks`.
    """
    storages = {disk.name: disk.storage for disk in before.disks}
    disks = (
        RecordedDisk(
            disk.name, disk.size // GIB, disk.storage or storages.get(disk.name) or site.data_disks[0]
        )
        for disk in pool.disks
    )
    return NodeHardware(
        disks=tuple(sorted(disks)),
        networks=tuple(pool.networks),
        pci=tuple(pool.pci),
        machine="q35" if pool.machine == "q35" else "pc" if before.machine else "",
        bios=pool.bios,
    )


def as_found(recorded: NodeHardware, pool: Nodes, config: VmConfig) -> NodeHardware:
    """Returns the recorded hardware, with the devices that the VM still holds, and its disks where they are.

    A disk keeps the storage that both the ledger and the file name, so that an admin's move is no edit.
    """
    named = {disk.name: disk.storage for disk in pool.disks}
    disks = (
        disk._replace(storage=live.storage)
        if (live := attached_disk(config, disk.name)) and named.get(disk.name) != disk.storage
        else disk
        for disk in recorded.disks
    )
    devices = Counter(recorded.pci) | Counter(devices_in(config))
    return recorded.model_copy(update={"disks": tuple(disks), "pci": tuple(devices.elements())})


def serial_of(disk: str) -> str:
    """Returns the serial number of the data disk with this name. Live VMs and their configs depend on it."""
    if len(disk) <= _LONGEST_SERIAL:
        return disk
    # No name has an underscore.
    return f"{disk[:11]}_{hashlib.sha256(disk.encode()).hexdigest()[:8]}"


def user_volume(disk: RecordedDisk) -> DataDisk:
    # Talos's `disk.serial` can be empty for a VirtIO disk, but udev always makes this link.
    return DataDisk(disk.name, f"'/dev/disk/by-id/virtio-{serial_of(disk.name)}' in disk.symlinks")


def mac_address(identity: str, nic: Nic) -> str:
    """Returns the locally administered address of a further NIC on the machine with this identity.

    Another network gives another address, so that the change waits for a start, as a bridge alone would not.
    """
    name = f"{identity} {nic.network} {nic.segment.bridge} {nic.segment.vlan}"
    digest = hashlib.sha256(name.encode()).digest()
    return bytes([2, *digest[:5]]).hex(":").upper()


def attached_disk(config: VmConfig, name: str) -> AttachedDisk | None:
    for drive in DATA_DRIVES:
        text = config.options.get(drive, "")
        if properties(text).get("serial") == serial_of(name):
            return AttachedDisk(drive, properties(text).get("", "").partition(":")[0], drive_size(text))
    return None


def free_drives(config: VmConfig) -> Iterator[str]:
    return (drive for drive in DATA_DRIVES if drive not in config.options)


def lacking_disks(
    disks: Iterable[RecordedDisk], config: VmConfig
) -> Iterator[tuple[RecordedDisk, AttachedDisk | None]]:
    """Yields each data disk that the VM does not have, or has too small."""
    for disk in disks:
        live = attached_disk(config, disk.name)
        if live is None or live.size < disk.gibibytes * GIB:
            yield disk, live


def numbered(config: VmConfig, kind: str) -> dict[str, dict[str, str]]:
    """Returns the properties of the VM's options of one kind, such as net0 and net1, in their order."""
    keys = (key for key in config.options if re.fullmatch(rf"{kind}\d+", key))
    return {key: properties(config.options[key]) for key in sorted(keys, key=lambda key: (len(key), key))}


def devices_in(config: VmConfig) -> tuple[str, ...]:
    """Returns the mapping of each of the VM's PCI devices, or "" for one that has none."""
    return tuple(each.get("mapping", "") for each in numbered(config, "hostpci").values())


def count_shared(devices: Iterable[str], others: Iterable[str]) -> int:
    """Counts the devices of a mapping that have a PCI function in common with any of the others."""
    taken = {function for device in others for function in _functions_of(device)}
    return sum(not taken.isdisjoint(_functions_of(device)) for device in devices)


def _functions_of(device: str) -> Iterator[str]:
    """A device is one or more addresses. One without a function, such as 0000:65:00, stands for all eight."""
    for address in device.split(";"):
        yield from [address] if "." in address else (f"{address}.{function}" for function in range(8))


def mtu_of(config: VmConfig, index: int) -> int | None:
    return int(properties(config.options.get(f"net{index}", "")).get("mtu", 0)) or None


def has_nic(config: VmConfig, identity: str, nic: Nic) -> bool:
    address = properties(config.options.get(f"net{nic.index}", "")).get("virtio", "")
    return (address.upper(), mtu_of(config, nic.index)) == (mac_address(identity, nic), nic.segment.mtu)


def hotplugs_nics(config: VmConfig) -> bool:
    return bool({"1", "network"} & {*config.options.get("hotplug", "1").split(",")})
