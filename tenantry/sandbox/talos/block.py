"""A machine's disks as Talos lists them, and what becomes of each user volume in its config.

It evaluates only selectors that join a few plain conditions with `&&`, and models no free space.
"""

import re
from itertools import count
from string import ascii_lowercase

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.talos.machine import Machine


def disks(machine: Machine) -> dict[str, Json]:
    """Returns the disks by name. The kernel gives out letters in the order of the slots, with no gaps."""
    letters, found = {"vd": count(), "sd": count()}, {}
    for disk in sorted(machine.devices().disks, key=lambda each: (len(each.slot), each.slot)):
        is_virtio = disk.slot.startswith("virtio")
        prefix = "vd" if is_virtio else "sd"
        name = f"{prefix}{ascii_lowercase[next(letters[prefix])]}"
        link = f"virtio-{disk.serial}" if is_virtio else f"scsi-0QEMU_QEMU_HARDDISK_drive-{disk.slot}"
        found[name] = {
            "dev_path": f"/dev/{name}",
            "size": disk.size,
            "transport": "virtio",
            "symlinks": [f"/dev/disk/by-id/{link}"] if disk.serial or not is_virtio else [],
            "system_disk": disk.is_system,
        }
    return found


def listed_disks(machine: Machine) -> dict[str, Json]:
    return {
        name: {key: value for key, value in disk.items() if key != "system_disk"}
        for name, disk in disks(machine).items()
    }


def volumes(machine: Machine) -> dict[str, Json]:
    """Returns each user volume's status. One that fails holds up neither the boot nor the kubelet."""

    def status(volume: Json) -> Json:
        if volume.get("volumeType") == "directory":
            return {"phase": "ready"}
        terms = volume["provisioning"]["diskSelector"]["match"].split("&&")
        try:
            matched = [each for each in disks(machine).values() if all(_holds(term, each) for term in terms)]
        except NotImplementedError as error:
            return {"phase": "failed", "errorMessage": f"the sandbox cannot evaluate {error}"}
        # EPHEMERAL fills the system disk.
        if free := [each for each in matched if not each["system_disk"]]:
            disk = free[0]["dev_path"]
            return {"phase": "ready", "location": f"{disk}1", "parentLocation": disk, "size": free[0]["size"]}
        reason = "for volume: not enough space" if matched else "selector for volume"
        return {"phase": "failed", "errorMessage": f"no disks matched {reason}"}

    return {f"u-{each['name']}": status(each) for each in machine.config.of_kind("UserVolumeConfig")}


def _holds(term: str, disk: Json) -> bool:
    term = term.strip().replace('"', "'")
    if term in ("system_disk", "!system_disk"):
        return bool(disk["system_disk"] == (term == "system_disk"))
    if found := re.fullmatch(r"'([^']*)' in disk\.symlinks", term):
        return found[1] in disk["symlinks"]
    if found := re.fullmatch(r"disk\.(dev_path|transport) *== *'([^']*)'", term):
        return bool(disk[found[1]] == found[2])
    raise NotImplementedError(repr(term))
