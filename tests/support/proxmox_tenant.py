"""Puts a planned tenant on a Proxmox site without the Pulumi engine.

Our own resources are made by their real `create`, with the inputs that the components give them. Images,
VMs and ACLs are made by the requests that the Proxmox plugin sends.
"""

import base64

from tenantry.fleet.schema.values import GIB, MIB
from tenantry.sites.proxmox.api import images, leftovers, machines
from tenantry.sites.proxmox.plan import access, hardware
from tenantry.sites.proxmox.plan.snapshot import BOOT_DISK, properties
from tenantry.sites.proxmox.resources import Firewall, ResourcePool, Storage, Token, User

CA = "f" * 32


def ignore_progress(_line):
    pass


class TenantOnSite:
    """Holds the resources of one plan. `tokens` has each controller's token, once that is created."""

    def __init__(self, plan):
        self.plan, self.tokens = plan, {}
        tenant = plan.tenant
        self._on_site = {
            "endpoint": tenant.site.endpoint,
            "insecure": tenant.site.insecure,
            "tenant": tenant.name,
        }

    def storage(self, **changes):
        plan = self.plan
        inputs = {
            "definition": plan.ledger.volumes,
            "hosts": sorted({vm.host for vm in plan.vms}),
            "owns_volumes": access.storage_id(plan.tenant.name) in plan.owned_storages,
            "adopts_volumes": plan.tenant.site.grant(plan.tenant.name).adopt_volumes,
        }
        return Storage(**self._on_site, **inputs | changes)

    def pool(self, serial=None, **ledger_changes):
        ledger = self.plan.ledger.model_copy(update={"ca": CA, **ledger_changes})
        return ResourcePool(
            **self._on_site,
            ledger=ledger.encode(),
            serial=self.plan.cluster.recorded_serial + 1 if serial is None else serial,
            has_own_segment=self.plan.layout.has_own_segment,
        )

    def user(self, controller="ccm"):
        return User(**self._on_site, user=access.identity(self.plan.tenant.name, controller).user)

    def token(self, controller="ccm"):
        name = f"g{self.plan.ledger.token_generation}"
        return Token(**self._on_site, user=self.user(controller).user, name=name)

    def firewall(self, vm):
        inputs = self.plan.firewalls[vm.vmid].leading_to(self.plan.cluster.api_address).inputs()
        return Firewall(**self._on_site, vmid=vm.vmid, machine=vm.machine.identity, **inputs)

    def create(self, api):
        """Creates all that the site lacks, in the order of a run."""
        if self.plan.ledger.volumes:
            self.storage().create(ignore_progress)
        self.pool().create(ignore_progress)
        for identity in self.plan.identities:
            self.create_login(api, identity)
        leftovers.delete_cloud_init_drives(self.plan, ignore_progress)
        images.prepare(self.plan, ignore_progress)
        machines.defer_nic_changes(self.plan)
        for vm in self.plan.vms:
            if vm.machine.name in self.plan.new_machines:
                self.download(api, vm.image)
                self.create_vm(api, vm)
            if self.plan.firewalls:
                self.firewall(vm).create(ignore_progress)

    def create_login(self, api, identity):
        self.user(identity.controller).create(ignore_progress)
        token = self.token(identity.controller).create(ignore_progress)
        self.tokens[identity.controller] = token.value.get_secret_value()
        for right in identity.rights:
            grant = {"path": right.path, "roles": right.role, "propagate": int(right.propagates)}
            api.put("/access/acl", **grant, users=identity.user)
            api.put("/access/acl", **grant, tokens=token.identifier)

    def download(self, api, image):
        storage = f"/nodes/{image.host}/storage/{image.storage}"
        if image.volume_id not in [row["volid"] for row in api.get(f"{storage}/content")]:
            _run_task(
                api,
                "POST",
                f"{storage}/download-url",
                url=image.url,
                filename=image.file_name,
                content="import",
            )

    def create_vm(self, api, vm):
        tenant, layout, machine = self.plan.tenant, self.plan.layout, vm.machine
        serial = base64.b64encode(f"h={machine.name};i={vm.vmid}".encode()).decode()
        options = {
            "name": machine.name,
            "pool": access.pool_id(tenant.name),
            "description": access.mark(tenant.name),
            "smbios1": f"base64=1,serial={serial},uuid={machine.identity}",
            "ostype": "l26",
            "cores": vm.size.cpu,
            "cpu": f"cputype={vm.cpu_type}",
            "memory": vm.size.memory // MIB,
            "balloon": 0,
            "scsihw": "virtio-scsi-pci",
            BOOT_DISK: f"{vm.boot_storage}:0,import-from={vm.image.volume_id},discard=on",
            "ide2": f"{vm.boot_storage}:cloudinit,media=cdrom",
            "ide3": "none,media=cdrom",
            "boot": f"order={BOOT_DISK}",
            **self._changeable_options(vm),
            "ipconfig0": f"gw={layout.gateway},ip={machine.address}/{layout.subnet.prefixlen}",
        }
        for drive, disk in zip(hardware.DATA_DRIVES, vm.hardware.disks, strict=False):
            options[drive] = f"{disk.storage}:{disk.gibibytes},serial={hardware.serial_of(disk.name)}"
        if vm.hardware.bios == "ovmf":
            options |= {"bios": "ovmf", "efidisk0": f"{vm.boot_storage}:1,efitype=4m,pre-enrolled-keys=0"}
        path = f"/nodes/{vm.host}/qemu"
        _run_task(api, "POST", path, vmid=vm.vmid, **options)
        _run_task(api, "PUT", f"{path}/{vm.vmid}/resize", disk=BOOT_DISK, size=f"{vm.size.disk // GIB}G")
        _run_task(api, "POST", f"{path}/{vm.vmid}/status/start")

    def update_vm(self, api, vm):
        """Gives a VM that exists its NICs, devices and machine type."""
        path, options = f"/nodes/{vm.host}/qemu/{vm.vmid}/config", self._changeable_options(vm)
        live = api.get(path)
        options["net0"] = options["net0"].replace("virtio", f"virtio={properties(live['net0'])['virtio']}")
        gone = [key for key in live if key.startswith(("net", "hostpci")) and key not in options]
        api.put(path, **options, **({"delete": ",".join(gone)} if gone else {}))

    def _changeable_options(self, vm):
        def nic(model, segment):
            parts = {"bridge": segment.bridge, "tag": segment.vlan, "mtu": segment.mtu}
            given = (f"{key}={value}" for key, value in parts.items() if value)
            return ",".join([model, *given, f"firewall={int(bool(self.plan.firewalls))}"])

        options = {"net0": nic("virtio", self.plan.layout.segment)}
        for each in vm.nics:
            address = hardware.mac_address(vm.machine.identity, each)
            options[f"net{each.index}"] = nic(f"virtio={address}", each.segment)
        for index, mapping in enumerate(vm.hardware.pci):
            options[f"hostpci{index}"] = f"mapping={mapping},pcie={int(vm.hardware.machine == 'q35')}"
        if vm.hardware.machine:
            options["machine"] = vm.hardware.machine
        return options | ({"hotplug": hardware.HOTPLUG} if vm.has_custom_nics else {})


def _run_task(api, method, path, **parameters):
    api.wait_for_task(api.call(method, path, parameters), f"{method} {path}")
