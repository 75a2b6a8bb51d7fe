"""Reading and changing a VM's config."""

import hashlib
from collections.abc import Callable
from typing import Any

from tenantry.sandbox.sites.proxmox.api.vm_options import OPTIONS, check_rights, options_in, set_option
from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import Has
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model.errors import ApiError
from tenantry.sandbox.sites.proxmox.model.guests import drive_text
from tenantry.sandbox.sites.proxmox.model.storage import format_size, parse_size

_VM = "/nodes/{node}/qemu/{vmid}"
_KINDS = ("Disk", "CDROM", "CPU", "Memory", "Network", "HWType", "Options", "Cloudinit")
_CONFIGURES = Has("/vms/{vmid}", " ".join(f"VM.Config.{kind}" for kind in _KINDS), any=True)
_CHANGES_DISKS = Has("/vms/{vmid}", "VM.Config.Disk")


@route(f"GET {_VM}/config", Has("/vms/{vmid}", "VM.Audit"), "current:bool")
def read_config(call: Call) -> Any:
    config = call.vm.config if call.get("current") else call.vm.with_pending
    return {**config, "digest": hashlib.sha1(repr(call.vm.with_pending).encode()).hexdigest()}


@route(f"GET {_VM}/pending", Has("/vms/{vmid}", "VM.Audit"))
def read_pending(call: Call) -> Any:
    rows: dict[str, dict[str, Any]] = {key: {"value": value} for key, value in call.vm.config.items()}
    for key, value in call.vm.pending.items():
        rows.setdefault(key, {}).update({"delete": 1} if value is None else {"pending": value})
    return [{"key": key, **row} for key, row in rows.items()]


@route(f"PUT {_VM}/config", _CONFIGURES, f"{OPTIONS} delete")
def change_now(call: Call) -> None:
    _change(call, call.listed("delete"))()


@route(f"POST {_VM}/config", _CONFIGURES, f"{OPTIONS} delete")
def change_in_task(call: Call) -> Any:
    return call.task("qmconfig", _change(call, call.listed("delete")))


@route(f"PUT {_VM}/unlink", _CHANGES_DISKS, "idlist!")
def unlink(call: Call) -> None:
    _change(call, call.listed("idlist"))()


@route(f"PUT {_VM}/cloudinit", Has("/vms/{vmid}", "VM.Config.Cloudinit"))
def regenerate_cloud_init(call: Call) -> None:
    call.vm.require_unlocked()


@route(f"PUT {_VM}/resize", _CHANGES_DISKS, "disk! size!:growth")
def resize(call: Call) -> Any:
    vm, key, wanted = call.vm, call["disk"], call["size"]

    def work() -> None:
        vm.require_unlocked()
        if key not in vm.drives:
            raise ApiError(f"disk '{key}' does not exist")
        drive = vm.drives[key]
        call.require(f"/storage/{drive['file'].partition(':')[0]}", "Datastore.AllocateSpace")
        volume = call.site.stores.volume(drive["file"], vm.host)
        size = parse_size(wanted.lstrip("+")) + (volume.size if wanted.startswith("+") else 0)
        if size < volume.size:
            raise ApiError("shrinking disks is not supported")
        volume.size = size
        vm.config[key] = drive_text({**drive, "size": format_size(size)})

    return call.task("resize", work)


def _change(call: Call, deletions: list[str]) -> Callable[[], None]:
    vm, options = call.vm, {**dict.fromkeys(deletions), **options_in(call)}
    if not options:
        raise ApiError("no options specified")
    check_rights(call, options)
    if not (call.is_root and "lock" in options):
        vm.require_unlocked()

    def work() -> None:
        # The other options go by the `hotplug` that was in force before.
        for key in sorted(options, key=lambda key: key == "hotplug"):
            set_option(call, vm, key, options[key])

    return work
