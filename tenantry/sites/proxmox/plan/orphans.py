"""Decides what becomes of the volumes that a former VM left under a VMID that is about to be used again.

A create that fails at its last step leaves them, and so does a delete that cannot get the storage's lock.
A cloud-init drive has a fixed name, so it blocks its VMID, and Proxmox generates all that is on it. Any other
disk blocks nothing and may hold data, so it stays.
"""

import re
import shlex
from collections.abc import Iterable, Iterator

from tenantry.fleet.findings import Finding, warning
from tenantry.fleet.plan.effects import Effect
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.snapshot import Orphan, Snapshot
from tenantry.sites.proxmox.plan.vms import VmPlan

_CLOUD_INIT = re.compile(r"[:/]vm-\d+-cloudinit(\.\w+)?$")
# Unlike a CSI volume or a snapshot's memory, which no current config need refer to.
_DISK = re.compile(r"[:/]vm-\d+-disk-\d+(\.\w+)?$")


def cloud_init_drives(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> tuple[Orphan, ...]:
    return tuple(each for each in _under_vmids_of(vms, snapshot) if _CLOUD_INIT.search(each.volume))


def deletion(drive: Orphan) -> Effect:
    return Effect(f"{drive.volume} on {drive.host}, which a former VM left, is deleted", False)


def check_disks(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[Finding]:
    for disk in _under_vmids_of(vms, snapshot):
        if not _CLOUD_INIT.search(disk.volume):
            yield left_over(disk, has_guest=False)


def unreferenced_disks(volumes: Iterable[Orphan], layout: Layout, snapshot: Snapshot) -> Iterator[Orphan]:
    """Yields the disks under the tenant's VMIDs that none of the configs that were read refers to."""
    for each in volumes:
        if layout.first_vmid <= each.vmid < layout.volume_owner and _DISK.search(each.volume):
            storage = each.volume.partition(":")[0]
            if not any(each.volume in config.volumes_on(storage) for config in snapshot.configs.values()):
                yield each


def left_over(disk: Orphan, *, has_guest: bool) -> Finding:
    """Warns of a disk. Its name proves little: another VM, or another cluster, may have it attached."""
    reason = (
        f"the config of VM {disk.vmid} does not refer to it"
        if has_guest
        else f"no guest of this cluster has VMID {disk.vmid}"
    )
    search = shlex.join(["grep", "-r", disk.volume, "/etc/pve/nodes"])
    return warning(
        "disk-left-over",
        f"{disk.volume} on {disk.host} may be left over: {reason}. Check that `{search}` finds nothing, and "
        "that no other cluster uses this storage. Then, to delete it, run as root there:",
        shlex.join(["pvesm", "free", disk.volume]),
    )


def _under_vmids_of(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> list[Orphan]:
    vmids = {vm.vmid for vm in vms}
    return [each for each in snapshot.orphans if each.vmid in vmids]
