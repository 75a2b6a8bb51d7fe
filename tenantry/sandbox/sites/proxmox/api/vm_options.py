"""Says which options a VM has, who may set each, and what setting one does."""

import re
import secrets
from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.parameters import declared, general_name
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import ApiError, bad_parameter, denied
from tenantry.sandbox.sites.proxmox.model.guests import Vm, drive_text, is_drive, is_nic, properties
from tenantry.sandbox.sites.proxmox.model.storage import GIB, Volume, format_size, owner_of

# The options, by the VM.Config privileges of which any one allows them.
_BY_PRIVILEGE = {
    "CPU": "cores:int sockets:int cpu vcpus:int cpulimit:number cpuunits:int numa:bool",
    "Memory": "memory balloon:int shares:int",
    "HWType": "acpi:bool hotplug kvm:bool machine smbios1 tablet:bool vga serial[n] hostpci[n] "
    "scsihw:lsi|virtio-scsi-pci|virtio-scsi-single",
    "Options": "name:hostname description agent bios:seabios|ovmf keyboard onboot:bool ostype "
    "protection:bool template:bool localtime:bool startup tags",
    "Disk": "boot ide[n] sata[n] scsi[n] virtio[n] unused[n] efidisk0",
    "Network": "net[n]",
    "Cloudinit Network": "ipconfig[n] nameserver searchdomain citype ciuser ciupgrade:bool sshkeys",
    "": "args arch affinity hookscript hugepages keephugepages:bool vmgenid lock",
}
OPTIONS = " ".join(_BY_PRIVILEGE.values())

_PRIVILEGES = {name: kinds.split() for kinds, words in _BY_PRIVILEGE.items() for name in declared("", words)}
_AT_ONCE = re.compile(r"name|description|onboot|protection|tags|startup|lock|tablet|hotplug")
_USUAL_HOTPLUG = "network,disk,usb"
_DRIVE_KEYS = {
    *("file", "import-from", "size", "format", "media", "aio", "backup", "cache", "discard"),
    *("iothread", "replicate", "ssd", "wwn", "serial", "efitype", "pre-enrolled-keys"),
}
_PCI_KEYS = {"host", "mapping", "pcie", "rombar", "romfile", "x-vga", "mdev"}
_MACHINE = re.compile(r"pc|q35|pc(-i440fx|-q35)?-\d+(\.\d+)+(\+pve\d+)?")
# Whatever size is asked for, once the storage has rounded it up.
_EFI_DISK_BYTES = 4 * 2**20
_MODELS = ("virtio", "e1000", "vmxnet3")


def options_in(call: Call) -> dict[str, Any]:
    return {key: value for key, value in call.parameters.items() if general_name(key) in _PRIVILEGES}


def check_rights(call: Call, options: dict[str, Any], pool: str | None = None) -> None:
    """Raises unless the caller may set all these options. A value of None is a deletion.

    When a VM is created, its pool may stand in for it.
    """

    def require(*kinds: str) -> None:
        names = [f"VM.Config.{kind}" for kind in kinds]
        if not (pool and call.may(f"/pool/{pool}", *names)):
            call.require(f"/vms/{call['vmid']}", *names)

    for key, value in options.items():
        kinds = _PRIVILEGES.get(general_name(key))
        if kinds is None:
            raise bad_parameter("delete", f"unknown option '{key}'")
        if not kinds and not call.is_root:
            raise ApiError(f"only root can set '{key}' config")
        if is_drive(key) and value:
            _check_drive(call, key, properties(value, "file"))
            kinds = ["CDROM"] if "media=cdrom" in value or "cloudinit" in value else kinds
        if kinds:
            require(*kinds)
        if is_drive(key) and "cloudinit" in (value or ""):
            require("Cloudinit")
        _check_beyond_the_vm(call, key, value)


def set_option(call: Call, vm: Vm, key: str, value: Any) -> None:
    if value and is_nic(key):
        value = _with_address(properties(value, "model"))
    waits = vm.running and not _applies_at_once(vm, key, value)
    if is_drive(key):
        if not waits:
            _release(call, vm, key, value)
        value = value and _attached(call, vm, key, properties(value, "file"))
    elif value and is_nic(key) and vm.running and not waits:
        check_mtu(call.site, vm, key, properties(value))
    value = None if value == "" else value
    vm.pending.pop(key, None)
    if waits:
        if value != vm.config.get(key):
            vm.pending[key] = value
    elif value is None:
        vm.config.pop(key, None)
    else:
        vm.config[key] = value


def check_mtu(site: Datacenter, vm: Vm, key: str, nic: dict[str, str]) -> None:
    """Raises if the NIC's MTU does not fit its bridge. An MTU of 1 stands for the bridge's."""
    mtu, most = int(nic.get("mtu", 1)), site.mtu_of(vm.host, nic.get("bridge", ""))
    if 1 < mtu < 576:
        raise ApiError(f"netdev {key}: MTU '{mtu}' is smaller than the IP minimum MTU '576'")
    if mtu > most:
        raise ApiError(f"netdev {key}: MTU '{mtu}' is bigger than the bridge MTU '{most}'")


def _applies_at_once(vm: Vm, key: str, value: Any) -> bool:
    """Says whether a running VM takes the change. A NIC moves to another bridge without being unplugged."""
    setting = str(vm.config.get("hotplug", "1"))
    plugs = (_USUAL_HOTPLUG if setting == "1" else setting).split(",")
    if is_nic(key):
        before, after = properties(vm.config.get(key, "")), properties(value or "")
        is_same_device = all(before.get(each) == after.get(each) for each in (*_MODELS, "mtu", "queues"))
        return is_same_device or "network" in plugs
    if re.fullmatch(r"(scsi|virtio)\d+", key):
        return "disk" in plugs
    return bool(_AT_ONCE.fullmatch(key)) or (is_drive(key) and key != "efidisk0")


def _check_beyond_the_vm(call: Call, key: str, value: Any) -> None:
    if key.startswith("hostpci"):
        # Taking a device away needs the same rights as giving it.
        vm = call.site.vms.get(call["vmid"])
        for each in filter(None, [vm.with_pending.get(key) if vm else None, value]):
            _check_pci_device(call, key, properties(each, "host"))
    if key == "machine" and value and not _MACHINE.fullmatch(properties(value, "type").get("type", "pc")):
        raise bad_parameter(key, "invalid format - type: value does not match the regex pattern")
    if key == "startup":
        call.require("/", "Sys.Modify")
    if key == "cpu" and value:
        _check_cpu_model(call, properties(value, "cputype").get("cputype", ""))
    if key == "tags" and call.site.major >= 9:
        call.require(f"/vms/{call['vmid']}", "VM.Config.Options")
    if is_nic(key):
        _check_nic(call, key, value)


def _check_nic(call: Call, key: str, value: str | None) -> None:
    # Leaving a bridge needs the same right as joining it.
    if (vm := call.site.vms.get(call["vmid"])) and key in vm.config:
        _require_bridge(call, properties(vm.config[key]))
    if value:
        nic = properties(value, "model")
        if "mtu" in nic and not (nic["mtu"].isdigit() and 1 <= int(nic["mtu"]) <= 65520):
            raise bad_parameter(key, "invalid format - mtu: value must be between 1 and 65520")
        if "tag" in nic and not (nic["tag"].isdigit() and 1 <= int(nic["tag"]) <= 4094):
            raise bad_parameter(key, "invalid format - tag: value must be between 1 and 4094")
        _require_bridge(call, nic)


def _require_bridge(call: Call, nic: dict[str, str]) -> None:
    zone = call.site.vnets.get(nic.get("bridge", ""), "localnetwork")
    call.require("/".join(filter(None, ["/sdn/zones", zone, nic.get("bridge"), nic.get("tag")])), "SDN.Use")


def _check_pci_device(call: Call, key: str, device: dict[str, str]) -> None:
    if device.keys() - _PCI_KEYS or int(key.removeprefix("hostpci")) > 15:
        raise bad_parameter(key, "invalid format - format error")
    if not device.keys() & {"host", "mapping"}:
        raise ApiError("either 'host' or 'mapping' must be set.")
    if call.is_root:
        return
    if "host" in device:
        raise ApiError(f"only root can set '{key}' config for non-mapped devices")
    call.require(f"/mapping/pci/{device['mapping']}", "Mapping.Use")
    if "romfile" in device:
        raise bad_parameter(key, "only root@pam can set 'romfile' option")


def _check_cpu_model(call: Call, model: str) -> None:
    """Checks the right to a custom model, unless the VM has it already. Proxmox 9.2 made it a mapping."""
    vm = call.site.vms.get(call["vmid"])
    before = properties(vm.config.get("cpu", ""), "cputype").get("cputype") if vm else None
    if not model.startswith("custom-") or model == before:
        return
    if call.site.release >= "9.2":
        call.require(f"/mapping/cpu/{model.removeprefix('custom-')}", "Mapping.Use")
    else:
        call.require("/nodes", "Sys.Audit")


def _check_drive(call: Call, key: str, drive: dict[str, str]) -> None:
    if "file" not in drive or drive.keys() - _DRIVE_KEYS:
        raise bad_parameter(key, "invalid format - format error")
    if len(drive.get("serial", "")) > 60:
        raise bad_parameter(key, "invalid format - serial: value may only be 60 characters long")
    storage, _, name = drive["file"].partition(":")
    if drive["file"] == "cdrom":
        call.require("/", "Sys.Console")
    elif not name and drive["file"] != "none" and not call.is_root:
        raise denied("Only root can pass arbitrary filesystem paths.")
    elif name.isdigit() or name == "cloudinit":
        call.require(f"/storage/{storage}", "Datastore.AllocateSpace")
        if "images" not in call.site.stores.storage(storage).content:
            raise bad_parameter(key, f"storage '{storage}' does not support vm images")
    elif name:
        call.require_volume(drive["file"], call["vmid"])
    if source := drive.get("import-from"):
        call.require_volume(source)
        if name != "0" or source.partition(":")[2].startswith("iso/"):
            raise bad_parameter(key, "'import-from' requires '<storage ID>:0', and an image as its source")


def _attached(call: Call, vm: Vm, key: str, drive: dict[str, str]) -> str:
    stores, (storage, _, name) = call.site.stores, drive["file"].partition(":")
    if name == "cloudinit":
        drive["file"] = stores.allocate(storage, vm.host, Volume("images", 4 * 2**20, vm.vmid), name)
        return drive_text({**drive, "media": "cdrom"})
    if name.isdigit():
        origin = drive.pop("import-from", None)
        size = _EFI_DISK_BYTES if key == "efidisk0" else int(name) * GIB
        source = stores.volume(origin, vm.host) if origin else Volume("images", size)
        drive["file"] = stores.allocate(
            storage, vm.host, Volume("images", source.size, vm.vmid, source.image)
        )
    if name:
        drive["size"] = format_size(stores.volume(drive["file"], vm.host).size)
    return drive_text(drive)


def _release(call: Call, vm: Vm, key: str, replacement: str | None) -> None:
    """Detaches a drive. A disk that the VM owns becomes unused, and any other is merely dropped."""
    before = vm.drives.get(key)
    if before is None or (replacement and properties(replacement, "file")["file"] == before["file"]):
        return
    if vm.config.get("protection"):
        raise ApiError(f"can't remove drive '{key}' - protection mode enabled")
    if owner_of(before["file"]) != vm.vmid:
        return
    if key.startswith("unused") or "cloudinit" in before["file"]:
        call.site.stores.free(before["file"], vm.host)
    else:
        vm.keep_unused(before["file"])


def _with_address(nic: dict[str, str]) -> str:
    model = nic.pop("model", None) or next((each for each in _MODELS if each in nic), "e1000")
    address = (
        nic.pop(model, None) or nic.pop("macaddr", None) or f"BC:24:11:{secrets.token_bytes(3).hex(':')}"
    )
    return ",".join([f"{model}={address.upper()}", *(f"{key}={value}" for key, value in sorted(nic.items()))])
