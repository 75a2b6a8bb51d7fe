"""The rules for a VMI's disks and volumes."""

import base64
import binascii
import re
from collections.abc import Collection, Iterator

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.sites.kubevirt.admission.names import is_dns_label, repeated, unmatched
from tenantry.sandbox.sites.kubevirt.objects import at, claim_name_of

_MOST_INLINE_BYTES = 2048
_BUSES = "virtio", "scsi", "sata", "usb"
_TARGETS = "disk", "lun", "cdrom"
_GATED_SOURCES = {"hostDisk": "HostDisk", "downwardMetrics": "DownwardMetrics"}


def check(field: str, spec: Json, gates: Collection[str]) -> Iterator[str]:
    disks, volumes = at(spec, "domain.devices.disks", []), spec.get("volumes", [])
    disks_at, volumes_at = f"{field}.domain.devices.disks", f"{field}.volumes"
    yield from unmatched(disks_at, disks, volumes)
    for place, items in ((disks_at, disks), (volumes_at, volumes)):
        for index, first in repeated(items):
            yield f"{place}[{index}] and {place}[{first}] must not have the same Name."
    claims = {each["name"] for each in volumes if claim_name_of(each)}
    for index, disk in enumerate(disks):
        yield from _check_disk(f"{disks_at}[{index}]", disk)
        if "lun" in disk and disk["name"] not in claims:
            yield f"{disks_at}[{index}].lun can only be mapped to a DataVolume or PersistentVolumeClaim."
    for index, volume in enumerate(volumes):
        yield from _check_volume(f"{volumes_at}[{index}]", volume, gates)
    yield from _check_boot_order(f"{field}.domain.devices", at(spec, "domain.devices", {}))


def check_hotplug(disk: Json) -> Iterator[str]:
    request, bus = f"AddVolume request for [{disk['name']}]", _bus_of(disk)
    if not disk.keys() & {"disk", "lun"}:
        yield f"{request} requires diskDevice of type 'disk' or 'lun' to be used."
    elif bus not in (buses := ("scsi", "virtio") if "disk" in disk else ("scsi",)):
        yield f"{request} requires bus to be {' or '.join(map(repr, buses))}. [{bus}] is not permitted."


def _bus_of(disk: Json) -> str:
    return next((at(disk, f"{target}.bus", "") for target in _TARGETS if target in disk), "")


def _check_disk(field: str, disk: Json) -> Iterator[str]:
    if len(disk.keys() & _TARGETS) > 1:
        yield f"{field} can only have a single target type defined"
    yield from _check_bus(field, disk)
    if not re.fullmatch(r"[A-Za-z0-9_.+-]*", disk.get("serial", "")):
        yield f"{field} must be made up of the following characters [A-Za-z0-9_.+-], if specified"
    if len(disk.get("serial", "")) > 256:
        yield f"{field} must be less than or equal to 256 in length, if specified"
    if disk.get("cache", "") not in ("", "none", "writethrough", "writeback"):
        yield f"{field}.cache has invalid value {disk['cache']}"
    if not is_dns_label(disk["name"]):
        yield f"{field}.name must be a lowercase RFC 1123 label"


def _check_bus(field: str, disk: Json) -> Iterator[str]:
    bus = _bus_of(disk)
    if bus == "ide":
        yield "IDE bus is not supported"
    elif bus and bus not in _BUSES:
        yield f"{field} is set with an unrecognized bus {bus}, must be one of: [{' '.join(_BUSES)}]"
    if bus == "virtio" and "cdrom" in disk:
        yield "Bus type virtio is invalid for CD-ROM device"
    if bus == "sata" and at(disk, "disk.readonly"):
        yield "sata hard-disks do not support read-only."
    if disk.get("dedicatedIOThread") and bus not in ("", "virtio"):
        yield f"IOThreads are not supported for disks on a {bus} bus"


def _check_volume(field: str, volume: Json, gates: Collection[str]) -> Iterator[str]:
    if len(volume) != 2:
        yield f"{field} must have exactly one source type set"
    if "dataVolume" in volume and not at(volume, "dataVolume.name"):
        yield "DataVolume 'name' must be set"
    for source, gate in _GATED_SOURCES.items():
        if source in volume and gate not in gates:
            yield f"{gate} feature gate is not enabled"
    for drive in sorted(volume.keys() & {"cloudInitNoCloud", "cloudInitConfigDrive"}):
        yield from _check_cloud_init(f"{field}.{drive}", volume[drive])


def _check_cloud_init(field: str, drive: Json) -> Iterator[str]:
    has_any = False
    for part, secret in (("userData", "secretRef"), ("networkData", "networkDataSecretRef")):
        sources = at(drive, f"{secret}.name"), drive.get(part), drive.get(f"{part}Base64")
        has_any |= any(sources)
        if sum(map(bool, sources)) > 1:
            yield f"{field} must have only one {part.lower()} source set."
        try:
            inline = (sources[1] or "").encode() or base64.b64decode(sources[2] or "", validate=True)
        except binascii.Error:
            yield f"{field}.{part}Base64 is not a valid base64 value."
            continue
        if len(inline) > _MOST_INLINE_BYTES:
            remedy = f"Should use {part[0].upper()}{part[1:]}SecretRef for larger data."
            yield f"{field} {part.lower()} exceeds {_MOST_INLINE_BYTES} byte limit. {remedy}"
    if not has_any:
        yield f"{field} must have at least one userdatasource or one networkdatasource set."


def _check_boot_order(field: str, devices: Json) -> Iterator[str]:
    taken = set()
    for kind in ("disks", "interfaces"):
        for index, device in enumerate(devices.get(kind, ())):
            if (order := device.get("bootOrder")) is None:
                continue
            if order < 1:
                yield f"{field}.{kind}[{index}] must have a boot order > 0, if supplied"
            elif order in taken:
                yield f"Boot order for {field}.{kind}[{index}].bootOrder already set for a different device."
            taken.add(order)
