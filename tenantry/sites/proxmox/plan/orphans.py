"""Decides what becomes of the volumes that a former VM left under a VMID that is about to be used again.

A create that fails at its last step leaves them, and so does a delete that cannot get the storage's lock.
A cloud-init drive has a fixed name, so it blocks its VMID, and Proxmox generates all that is on it. Any other
disk blocks nothing and may hold data, so it stays.
"""

import re
import shlex
from collections.abc import Iterator

from tenantry.fleet.findings import Finding, warning
from tenantry.fleet.plan.effects import Effect
from tenantry.sites.proxmox.plan.snapshot import Orphan, Snapshot
from tenantry.sites.proxmox.plan.vms import VmPlan

_CLOUD_INIT = re.compile(r"[:/]vm-\d+-cloudinit(\.\w+)?$")


def cloud_init_drives(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> tuple[Orphan, ...]:
    return tuple(each for each in _under_vmids_of(vms, snapshot) if _CLOUD_INIT.search(each.volume))


def deletion(drive: Orphan) -> Effect:
    return Effect(f"{drive.volume} on {drive.host}, which a former VM left, is deleted", False)


def check_disks(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[Finding]:
    for disk in _under_vmids_of(vms, snapshot):
        if not _CLOUD_INIT.search(disk.volume):
            yield warning(
                "disk-left-over",
                f"{disk.volume} on {disk.host} belongs to no VM. To delete it, run as root there:",
                shlex.join(["pvesm", "free", disk.volume]),
            )


def _under_vmids_of(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> list[Orphan]:
    vmids = {vm.vmid for vm in vms}
    return [each for each in snapshot.orphans if each.vmid in vmids]
