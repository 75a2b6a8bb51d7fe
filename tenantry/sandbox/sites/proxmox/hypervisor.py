"""Boots a Talos node in each VM that has power."""

import base64
import shutil
from functools import partial
from ipaddress import IPv4Network, ip_interface
from pathlib import Path

from tenantry.sandbox import background
from tenantry.sandbox.hypervisor import Hypervisor, Powered
from tenantry.sandbox.kubernetes.host import Hardware
from tenantry.sandbox.sites.proxmox import wiring
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import ApiError
from tenantry.sandbox.sites.proxmox.model.guests import Vm, properties
from tenantry.sandbox.sites.proxmox.wiring import address_of
from tenantry.sandbox.talos import node
from tenantry.sandbox.talos.machine import Machine

_TOO_OLD_FOR_TALOS = ("kvm64", "qemu64", "kvm32", "qemu32")
_HOT_PLUGS = ("virtio-scsi-pci", "virtio-scsi-single")


class ProxmoxHypervisor(Hypervisor):
    def __init__(self, site: Datacenter, subnet: IPv4Network, folder: Path) -> None:
        super().__init__(site.faults, folder)
        self._site = site
        self._subnet = subnet
        self._disks: dict[int, Path] = {}

    def _connects(self, source: str, dest: str, protocol: str, port: int) -> bool:
        return wiring.connects(self._site, wiring.vm_at(self._site, source), source, dest, protocol, port)

    def _powered_guests(self) -> Powered:
        site = self._site
        # One that has no boot order has no disk either, and stays at its BIOS.
        vms = [
            vm for vm in site.vms.values() if vm.running and "boot" in vm.config and site.is_online(vm.host)
        ]
        return {
            (vm.vmid, vm.made, vm.boots): partial(self._boot, vm)
            for vm in vms
            if not site.faults.is_unplugged(address_of(vm))
        }

    def _discard_disks(self) -> None:
        for vmid, disk in list(self._disks.items()):
            if vmid not in self._site.vms or disk != self._disk_of(self._site.vms[vmid]):
                shutil.rmtree(self._disks.pop(vmid), ignore_errors=True)

    def _disk_of(self, vm: Vm) -> Path:
        return self._folder / "disks" / f"{vm.vmid}-{vm.made}"

    async def _boot(self, vm: Vm) -> None:
        try:
            await node.run(self._machine(vm))
        except ApiError as error:
            background.log.warning("A VM runs, but no Talos node answers: %s", error)

    def _machine(self, vm: Vm) -> Machine:
        order = properties(vm.config.get("boot", "")).get("order", "").split(";")
        first = next((vm.drives[key]["file"] for key in order if key in vm.drives), None)
        image = self._site.stores.volume(first, vm.host).image if first else None
        if image is None:
            raise ApiError(f"VM {vm.vmid} has no Talos image to boot from")
        if properties(vm.config.get("cpu", "kvm64"), "cputype")["cputype"] in _TOO_OLD_FOR_TALOS:
            raise ApiError(f"VM {vm.vmid} has a CPU type below x86-64-v2")
        has_keys = vm.drives.get("efidisk0", {}).get("pre-enrolled-keys") == "1"
        if vm.config.get("bios") == "ovmf" and has_keys:
            raise ApiError(f"VM {vm.vmid} has Secure Boot with keys that have not signed its image")
        has_drive = any("cloudinit" in drive["file"] for drive in vm.drives.values())
        if not (image["platform"] == "nocloud" and has_drive and "net0" in vm.config and address_of(vm)):
            raise ApiError(
                f"VM {vm.vmid} gets no address: that takes a nocloud image, its drive and ipconfig0"
            )
        if ip_interface(address_of(vm)).ip not in self._subnet:
            raise ApiError(f"VM {vm.vmid} has an address outside the sandbox's {self._subnet}")

        def disks() -> set[str]:
            drives = vm.drives.values() if vm.config.get("scsihw") in _HOT_PLUGS else ()
            return {drive["wwn"] for drive in drives if "wwn" in drive}

        smbios, name = (
            properties(vm.config["smbios1"]),
            vm.config.get("name", f"VM{vm.vmid}").partition(".")[0],
        )
        serial = (
            base64.b64decode(smbios.get("serial", "")).decode()
            if "base64" in smbios
            else smbios.get("serial", "")
        )
        nic = self._connects, partial(wiring.may_send_from, self._site, vm)
        has_agent = properties(str(vm.config.get("agent", 0)), "enabled").get("enabled") == "1"
        hardware = Hardware(
            address_of(vm), smbios["uuid"], serial, vm.cpus, vm.memory, disks, *nic, has_agent_port=has_agent
        )
        self._disks[vm.vmid] = disk = self._disk_of(vm)
        return Machine(
            hardware,
            name,
            image["talos"],
            image["schematic"],
            "nocloud",
            disk,
            self._folder / "logs" / name,
            self.network,
            devices=partial(wiring.devices_of, self._site, vm),
        )
