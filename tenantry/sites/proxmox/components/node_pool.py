"""The VMs of one pool. docs/proxmox.md says which of the provider's traps each setting avoids."""

from collections.abc import Mapping
from functools import partial

import pulumi
from pulumi_proxmoxve import (
    VmLegacy,
    VmLegacyDiskArgsDict,
    VmLegacyHostpciArgsDict,
    VmLegacyNetworkDeviceArgsDict,
)
from pulumi_proxmoxve.download import File

from tenantry.components.checks import DependsOn
from tenantry.components.component import ChildComponent, Component
from tenantry.components.own_resource import OwnResource
from tenantry.fleet.schema.values import GIB, MIB
from tenantry.sites.proxmox.components.scope import TenantScope
from tenantry.sites.proxmox.plan import access, hardware
from tenantry.sites.proxmox.plan.layout import Segment
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.plan.snapshot import BOOT_DISK
from tenantry.sites.proxmox.plan.vms import Image, VmPlan
from tenantry.sites.proxmox.resources import Firewall

# The plugin's own 30 minutes would not copy a large data disk.
_DATA_MIGRATION_SECONDS = 12 * 3600


def download(
    plan: ProxmoxPlan, image: Image, scope: TenantScope, parent: Component, after: DependsOn
) -> File:
    """Declares a Talos image. It counts against the site's limit on disk work if it is yet to be fetched."""
    make = partial(_file, image, scope, parent)
    is_needed = (
        plan.changes_image
        or image.is_of_pool
        or any(vm.image == image and vm.machine.name in plan.placement for vm in plan.vms)
    )
    return scope.disk_work.declare(make, after) if is_needed else make(after)


def _file(image: Image, scope: TenantScope, parent: Component, after: DependsOn) -> File:
    return File(
        parent.child_name(image.resource_name),
        node_name=image.host,
        datastore_id=image.storage,
        content_type="import",
        url=image.url,
        file_name=image.file_name,
        overwrite=False,
        # The name is this tenant's alone, so a file that has it was left by a killed run.
        overwrite_unmanaged=True,
        upload_timeout=1800,
        opts=pulumi.ResourceOptions(
            parent=parent,
            provider=scope.provider,
            depends_on=after,
            delete_before_replace=True,
            # On shared storage, any host that is up can do the download.
            ignore_changes=["nodeName"],
            # An upgrade replaces it, also in a cluster that its user protects.
            protect=False,
        ),
    )


class NodePool(ChildComponent):
    def __init__(
        self,
        plan: ProxmoxPlan,
        name: str,
        scope: TenantScope,
        images: Mapping[Image, File],
        parent: Component,
    ) -> None:
        super().__init__("tenantry:proxmox:NodePool", name, parent)
        own = [vm for vm in plan.vms if vm.machine.pool == name]
        self.vms = [self._within_limit(plan, vm, scope, images[vm.image]) for vm in own]
        self.firewalls = [
            self._firewall(plan, vm, scope, made)
            for vm, made in zip(own, self.vms, strict=True)
            if plan.firewalls
        ]
        self.register_outputs({})

    def _firewall(self, plan: ProxmoxPlan, vm: VmPlan, scope: TenantScope, made: VmLegacy) -> OwnResource:
        """Declares a VM's rules, which can be written only once it exists. It gets no config before them."""
        wanted = plan.firewalls[vm.vmid]
        rules = scope.addressed.apply(lambda each: wanted.leading_to(each.api_address).rules)
        inputs = {"vmid": vm.vmid, "machine": vm.machine.identity, **wanted.inputs(), "rules": rules}
        return OwnResource(Firewall, vm.machine.name, self, [made], **scope.on_site, **inputs)

    def _within_limit(self, plan: ProxmoxPlan, vm: VmPlan, scope: TenantScope, image: File) -> VmLegacy:
        """Declares a VM. Only one that is new or migrates counts against the limits on disk work."""
        make, after = partial(self._vm, plan, vm, scope), [scope.pool, image]
        # A VM waits for one storage only, so that no two wait for each other. A shared one is the busiest.
        storages = (vm.boot_storage, *(disk.storage for disk in vm.hardware.disks))
        shared = (each for each in storages if each in plan.shared_storages)
        lock = next(shared, f"{vm.boot_storage} on {vm.host}")
        if vm.migrates:
            # One at a time, since each is frozen for a moment.
            after += scope.migrations[-1:]
            scope.migrations.append(scope.declare_on_storage(lock, make, after))
            return scope.migrations[-1]
        is_new = vm.machine.name in plan.new_machines
        return scope.declare_on_storage(lock, make, after) if is_new else make(after)

    def _vm(self, plan: ProxmoxPlan, vm: VmPlan, scope: TenantScope, after: DependsOn) -> VmLegacy:
        tenant, layout, machine = plan.tenant, plan.layout, vm.machine
        address = f"{machine.address}/{layout.subnet.prefixlen}"
        has_uefi = vm.hardware.bios == "ovmf"
        return VmLegacy(
            self.child_name(machine.name),
            name=machine.name,
            vm_id=vm.vmid,
            node_name=vm.host,
            pool_id=access.pool_id(tenant.name),
            description=access.mark(tenant.name),
            # The CCM knows a VM by its name and UUID, and the CSI driver by the `i` in its serial.
            smbios={"uuid": machine.identity, "serial": f"h={machine.name};i={vm.vmid}"},
            operating_system={"type": "l26"},
            cpu={"cores": vm.size.cpu, "type": vm.cpu_type},
            memory={"dedicated": vm.size.memory // MIB, "floating": 0},
            scsi_hardware="virtio-scsi-pci",
            machine=vm.hardware.machine or None,
            bios="ovmf" if has_uefi else None,
            # With Microsoft's keys enrolled, Secure Boot would refuse Talos.
            efi_disk={"datastore_id": vm.boot_storage, "type": "4m", "pre_enrolled_keys": False}
            if has_uefi
            else None,
            hostpcis=_devices(vm) or None,
            disks=_disks(vm),
            # Left out, this is the host's physical drive, which takes Sys.Console.
            cdrom={"file_id": "none"},
            boot_orders=[BOOT_DISK],
            network_devices=_network_devices(plan, vm),
            hotplug=hardware.HOTPLUG if vm.has_custom_nics else None,
            initialization={
                "datastore_id": vm.boot_storage,
                "ip_configs": [{"ipv4": {"address": address, "gateway": str(layout.gateway)}}],
            },
            agent={"enabled": vm.has_guest_agent, "wait_for_ip": {"disabled": True}},
            reboot_after_update=False,
            # Without this, another host would replace the VM.
            migrate=vm.migrates or None,
            timeout_migrate=_DATA_MIGRATION_SECONDS if vm.hardware.disks else None,
            stop_on_destroy=True,
            delete_unreferenced_disks_on_destroy=False,
            opts=pulumi.ResourceOptions(
                parent=self,
                provider=scope.provider,
                depends_on=after,
                # Any change to `disks` would detach the tenant's volumes, and an admin may migrate a VM.
                ignore_changes=[
                    "disks",
                    "initialization.datastoreId",
                    # Another boot storage is for new VMs only.
                    *(["efiDisk"] if has_uefi else []),
                    *([] if vm.migrates else ["nodeName", "migrate"]),
                ],
                # The VMID is fixed, so a replacement made first would be this very VM.
                delete_before_replace=True,
                # A network that is corrected gives a new UUID. Later, that must never cost a machine.
                replace_on_changes=["smbios.uuid"] if plan.cluster.never_bootstrapped else [],
            ),
        )


def _disks(vm: VmPlan) -> list[VmLegacyDiskArgsDict]:
    """Returns the disks of a new VM. The rollout adds and grows those of one that exists."""
    disks: list[VmLegacyDiskArgsDict] = [
        {
            "interface": BOOT_DISK,
            "datastore_id": vm.boot_storage,
            "import_from": vm.image.volume_id,
            "size": vm.size.disk // GIB,
            "discard": "on",
        }
    ]
    disks += [
        {
            "interface": drive,
            "datastore_id": disk.storage,
            "size": disk.gibibytes,
            "serial": hardware.serial_of(disk.name),
            "discard": "on",
        }
        for drive, disk in zip(hardware.DATA_DRIVES, vm.hardware.disks, strict=False)
    ]
    return disks


def _network_devices(plan: ProxmoxPlan, vm: VmPlan) -> list[VmLegacyNetworkDeviceArgsDict]:
    def device(segment: Segment, mac_address: str | None = None) -> VmLegacyNetworkDeviceArgsDict:
        return {
            "bridge": segment.bridge,
            "model": "virtio",
            "vlan_id": segment.vlan or 0,
            "firewall": bool(plan.firewalls),
            "mtu": segment.mtu,
            "mac_address": mac_address,
        }

    further = (device(nic.segment, hardware.mac_address(vm.machine.identity, nic)) for nic in vm.nics)
    return [device(plan.layout.segment), *further]


def _devices(vm: VmPlan) -> list[VmLegacyHostpciArgsDict]:
    # The plugin would hide the device's ROM, which Proxmox shows by default.
    return [
        {
            "device": f"hostpci{index}",
            "mapping": mapping,
            "pcie": vm.hardware.machine == "q35",
            "rombar": True,
        }
        for index, mapping in enumerate(vm.hardware.pci)
    ]
