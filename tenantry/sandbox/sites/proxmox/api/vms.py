"""A VM's life: create, power, migrate, destroy."""

import asyncio
import re
import time
import uuid
from typing import Any

from tenantry.sandbox.sites.proxmox.api.high_availability import request_state
from tenantry.sandbox.sites.proxmox.api.vm_options import (
    OPTIONS,
    check_mtu,
    check_rights,
    options_in,
    set_option,
)
from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import AnyLogin, Has
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model import pci, user_cfg
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import ApiError, bad_parameter, denied
from tenantry.sandbox.sites.proxmox.model.guests import Vm, is_drive, properties
from tenantry.sandbox.sites.proxmox.model.storage import owner_of

_VM = "/nodes/{node}/qemu/{vmid}"
_POWERS = Has("/vms/{vmid}", "VM.PowerMgmt")
_NEW_DISK = re.compile(r"(?:.*\bfile=)?([^:,=]+):(\d+|cloudinit)(,|$)")


@route("GET /nodes/{node}/qemu", AnyLogin())
def list_vms(call: Call) -> Any:
    here = (vm for vm in call.site.vms.values() if vm.host == call["node"])
    return [{**vm.summary, "cpus": vm.cpus} for vm in here if call.may(vm.path, "VM.Audit")]


@route("POST /nodes/{node}/qemu", AnyLogin(), f"vmid!:vmid pool:pool {OPTIONS}")
def create(call: Call) -> Any:
    site, pool, options = call.site, call.get("pool"), options_in(call)
    vm = Vm(call["vmid"], call["node"], {"lock": "create"})
    if pool and pool not in site.access.pools:
        raise denied(f"pool '{pool}' does not exist")
    if not (call.may(vm.path, "VM.Allocate") or (pool and call.may(f"/pool/{pool}", "VM.Allocate"))):
        raise denied()
    check_rights(call, options, pool)
    if other := site.vms.get(vm.vmid):
        raise ApiError(f"unable to create VM {vm.vmid} - VM {vm.vmid} already exists on node '{other.host}'")
    site.vms[vm.vmid] = vm

    async def work() -> None:
        defaults = {"smbios1": f"uuid={uuid.uuid4()}", "vmgenid": str(uuid.uuid4())}
        for key, value in {**defaults, **options}.items():
            if found := is_drive(key) and _NEW_DISK.match(value):
                await _take_storage_lock(site, vm, found[1])
            set_option(call, vm, key, value)
        del vm.config["lock"]
        if pool in site.access.pools:
            _join_pool(site, vm, pool)

    return call.task("qmcreate", work, undo=lambda: _remove(site, vm, sweep=False))


@route(f"DELETE {_VM}", Has("/vms/{vmid}", "VM.Allocate"), "purge:bool destroy-unreferenced-disks:bool")
def destroy(call: Call) -> Any:
    vm = call.vm
    vm.require_unlocked()
    if vm.config.get("protection"):
        raise ApiError(f"can't remove VM {vm.vmid} - protection mode enabled")
    if vm.vmid in call.site.ha and not call.get("purge"):
        raise ApiError(f"unable to remove VM {vm.vmid} - used in HA resources and purge parameter not set.")
    if vm.running:
        raise ApiError(f"VM {vm.vmid} is running - destroy failed")
    return call.task(
        "qmdestroy", lambda: _remove(call.site, vm, sweep=call.get("destroy-unreferenced-disks"))
    )


@route(f"GET {_VM}/status/current", Has("/vms/{vmid}", "VM.Audit"))
def status(call: Call) -> Any:
    vm = call.vm
    ha = {"managed": 1, "state": call.site.ha[vm.vmid]} if vm.vmid in call.site.ha else {"managed": 0}
    return {**vm.summary, "cpus": vm.cpus, "qmpstatus": vm.summary["status"], "ha": ha}


@route(f"POST {_VM}/status/start", _POWERS, "timeout:int")
def start(call: Call) -> Any:
    vm = call.vm

    def work() -> None:
        if vm.running:
            raise ApiError(f"VM {vm.vmid} already running")
        _start(call.site, vm)

    return request_state(call, "started", work) if vm.vmid in call.site.ha else call.task("qmstart", work)


@route(f"POST {_VM}/status/stop", _POWERS, "timeout:int overrule-shutdown:bool")
def stop(call: Call) -> Any:
    return _stop_by(call, "qmstop")


@route(f"POST {_VM}/status/shutdown", _POWERS, "timeout:int forceStop:bool")
def shut_down(call: Call) -> Any:
    return _stop_by(call, "qmshutdown")


@route(f"POST {_VM}/status/reboot", _POWERS, "timeout:int")
def reboot(call: Call) -> Any:
    vm = call.vm
    if not vm.running:
        raise ApiError(f"VM {vm.vmid} not running")
    return call.task("qmreboot", lambda: _start(call.site, vm))


@route(f"POST {_VM}/migrate", Has("/vms/{vmid}", "VM.Migrate"), "target! online:bool with-local-disks:bool")
def migrate(call: Call) -> Any:
    vm, target, stores = call.vm, call["target"], call.site.stores
    vm.require_unlocked()
    if target == vm.host or target not in call.site.hosts or not call.site.is_online(target):
        raise bad_parameter("target", "must be another node that is online")
    if vm.running and not call.get("online"):
        raise ApiError("can't migrate running VM without --online")
    for volid in _volumes(vm):
        stores.volumes(volid.partition(":")[0], target)

    def work() -> None:
        pci.require_movable(vm, call.site.pci_mappings, target)
        local = [volid for volid in _volumes(vm) if not stores.storage(volid.partition(":")[0]).is_shared]
        has_disks = any("cloudinit" not in volid for volid in local)
        if any(owner_of(volid) != vm.vmid for volid in local) or (
            vm.running and has_disks and not call.get("with-local-disks")
        ):
            raise ApiError("migration aborted")
        for storage, _, name in (volid.partition(":") for volid in local):
            stores.volumes(storage, target)[name] = stores.volumes(storage, vm.host).pop(name)
        vm.host = target

    return call.task("qmigrate", work)


async def _take_storage_lock(site: Datacenter, vm: Vm, name: str) -> None:
    """Waits for its turn to allocate a disk. A fault on the task `allocate` makes that slow."""
    is_shared, now = site.stores.storage(name).is_shared, time.monotonic()
    lock = ("" if is_shared else vm.host, name)
    wait = max(0, site.stores.locked_until.get(lock, now) - now)
    if wait > site.lock_seconds:
        await asyncio.sleep(site.lock_seconds)
        reason = (
            f"cfs-lock 'storage-{name}' error: got lock request timeout"
            if is_shared
            else f"can't lock file '/var/lock/pve-manager/pve-storage-{name}' - got timeout"
        )
        raise ApiError(f"unable to create VM {vm.vmid} - {reason}")
    if fault := site.faults.for_task("allocate"):
        wait += fault.delay
        site.stores.locked_until[lock] = now + wait
    if wait:
        await asyncio.sleep(wait)


def _join_pool(site: Datacenter, vm: Vm, pool: str) -> None:
    """Ends a create. If this fails, as on a fault on the task `pooljoin`, the VM's disks stay behind."""
    operation = f"can't add VM {vm.vmid} to pool '{pool}'"
    try:
        if fault := site.faults.for_task("pooljoin"):
            raise ApiError(f"{operation}: {fault.message}")
        user_cfg.require_room(site.access, operation, f",{vm.vmid}")
    except ApiError:
        vm.config.clear()
        raise
    with site.access.changing():
        site.access.pools[pool].members.add(vm.path)


def _volumes(vm: Vm) -> list[str]:
    values = (value for key, value in (*vm.config.items(), *vm.pending.items()) if value and is_drive(key))
    files = dict.fromkeys(properties(value, "file")["file"] for value in values)
    return [file for file in files if ":" in file]


def _start(site: Datacenter, vm: Vm) -> None:
    vm.require_unlocked()
    for volid in _volumes(vm):
        site.stores.volume(volid, vm.host)
    for key, value in vm.with_pending.items():
        if key.startswith("net"):
            _plug_in(site, vm, properties(value))
            check_mtu(site, vm, key, properties(value))
    vm.pci_devices = pci.choose_devices(vm, site.pci_mappings, site.vms.values())
    vm.start()


def _plug_in(site: Datacenter, vm: Vm, nic: dict[str, str]) -> None:
    bridge, network = nic.get("bridge", ""), site.networks[vm.host]
    if bridge not in {**network.bridges, **site.vnets_on(vm.host)}:
        raise ApiError(f"bridge '{bridge}' does not exist")
    if "tag" in nic and bridge not in network.bridges:
        raise ApiError(f"vm vlans are not allowed on vnet {bridge}")
    if "tag" in nic:
        network.require_vlan(bridge, nic["tag"])


def _stop_by(call: Call, task: str) -> str:
    vm = call.vm

    def work() -> None:
        vm.require_unlocked()
        vm.running = False

    return request_state(call, "stopped", work) if vm.vmid in call.site.ha else call.task(task, work)


def _remove(site: Datacenter, vm: Vm, *, sweep: bool) -> None:
    volids = _volumes(vm)
    for name, storage in site.stores.defined.items():
        if sweep and site.stores.is_active(storage, vm.host):
            volids += [f"{name}:{volume}" for volume in site.stores.volumes(name, vm.host)]
    for volid in volids:
        if owner_of(volid) == vm.vmid:
            site.stores.free(volid, vm.host)
    site.vms.pop(vm.vmid, None)
    site.firewalls.pop(vm.vmid, None)
    site.ha.pop(vm.vmid, None)
    site.access.forget(vm.path)
