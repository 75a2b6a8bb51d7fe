"""The disks and NICs that a hypervisor gives a machine, as its kernel finds them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Disk:
    # Where it is plugged in, such as scsi1 or virtio0.
    slot: str
    # Another disk in the same slot has another.
    volume: str
    size: int
    serial: str = ""
    wwn: str = ""
    is_system: bool = False


@dataclass(frozen=True)
class Nic:
    # The kernel counts from eth0, whatever gaps the hypervisor's numbers have.
    name: str
    mac: str
    # The largest MTU that it takes.
    mtu: int


@dataclass(frozen=True)
class Devices:
    disks: tuple[Disk, ...] = ()
    nics: tuple[Nic, ...] = ()
