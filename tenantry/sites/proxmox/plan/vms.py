"""Each VM of a plan, and the image that it starts from."""

import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.plan.cluster import Link, Machine, Size
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.tenant_file import Nodes
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.access import cpu_right
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.ledger import Entry
from tenantry.sites.proxmox.plan.snapshot import Snapshot
from tenantry.sites.proxmox.settings import ProxmoxSettings

BOOT_DISK = "scsi0"
# The nocloud image reads its address from Proxmox's cloud-init drive, and names its first NIC so.
PLATFORM = "nocloud"
# The name of the image's resource if its storage is shared. Otherwise each host has one.
SHARED_IMAGE = "talos"
_LINK = "eth0"
_UUID_NAMESPACE = uuid.UUID("6f1d6c0e-8a57-4b0b-9d1c-5e7a3f2b9c41")


@dataclass(frozen=True)
class Image:
    url: str
    storage: str
    file_name: str
    host: str
    shared: bool

    @property
    def volume_id(self) -> str:
        return f"{self.storage}:import/{self.file_name}"


@dataclass(frozen=True)
class VmPlan:
    machine: Machine
    vmid: int
    host: str
    size: Nodes
    image: Image
    was_stopped: bool
    # Whether it exists on another host, and goes to `host` in this run.
    migrates: bool = False


def image_resource_name(host: str, *, shared: bool) -> str:
    return SHARED_IMAGE if shared else f"{SHARED_IMAGE}-on-{host}"


def uuid_of(site: str, node: str, vmid: int, generation: int) -> str:
    """Returns a VM's SMBIOS UUID, which changes with each generation of the node."""
    return str(uuid.uuid5(_UUID_NAMESPACE, f"{site}/{node}/{vmid}/{generation}"))


def has_guest_agent(tenant: Tenant[ProxmoxSettings]) -> bool:
    return "siderolabs/qemu-guest-agent" in tenant.settings.extensions


def is_image_of(tenant: str, file_name: str) -> bool:
    return bool(re.fullmatch(rf"tenantry-{tenant}-talos-\d+\.\d+\.\d+-[0-9a-f]{{8}}\.qcow2", file_name))


def machine_of(
    tenant: Tenant[ProxmoxSettings], layout: Layout, node: str, entry: Entry, size: Size
) -> Machine:
    vmid = layout.vmid(entry.slot)
    return Machine(
        name=node,
        pool=tenant.pool_of(node),
        address=layout.address(entry.slot),
        platform=PLATFORM,
        identity=uuid_of(tenant.spec.site, node, vmid, entry.generation),
        link=Link(_LINK, layout.gateway),
        under_ccm=tenant.has_ccm,
        handle=str(vmid),
        size=size,
    )


def planned_vms(
    tenant: Tenant[ProxmoxSettings],
    layout: Layout,
    entries: Mapping[str, Entry],
    snapshot: Snapshot,
    migrating: Collection[str] = (),
) -> tuple[VmPlan, ...]:
    site, settings = tenant.site, tenant.settings
    schematic = Schematic.for_extensions(settings.extensions)
    url = schematic.disk_image(site.image_factory, PLATFORM, settings.talos)
    # Each tenant has a file of its own, so that destroying one takes nothing from another.
    file_name = f"tenantry-{tenant.name}-talos-{settings.talos}-{schematic.id[:8]}.qcow2"
    storages = {
        host.name: host.storages[site.images] for host in snapshot.hosts if site.images in host.storages
    }
    sharing = sorted(
        (name for name, storage in storages.items() if storage.shared and storage.available),
        key=lambda name: (site.is_emptying(name), name),
    )

    def image(entry: Entry, vmid: int) -> Image:
        if sharing:
            return Image(url, site.images, file_name, sharing[0], shared=True)
        # A host can leave the cluster once its VMs have been migrated.
        has_left = entry.host not in {host.name for host in snapshot.hosts} and vmid in snapshot.guests
        return Image(
            url, site.images, file_name, snapshot.guests[vmid].host if has_left else entry.host, shared=False
        )

    def vm(node: str, pool: str, entry: Entry) -> VmPlan:
        vmid, size = layout.vmid(entry.slot), tenant.pools[pool]
        hardware = Size(size.cpu, size.memory, size.disk, f"{site.cpu_type} {has_guest_agent(tenant)}")
        machine = machine_of(tenant, layout, node, entry, hardware)
        was_stopped = vmid in snapshot.guests and snapshot.guests[vmid].status == "stopped"
        return VmPlan(machine, vmid, entry.host, size, image(entry, vmid), was_stopped, node in migrating)

    return tuple(vm(node, pool, entries[node]) for node, pool in tenant.virtual_nodes.items())


def check_cpu_type(cpu_type: str, vms: Iterable[VmPlan], snapshot: Snapshot) -> Iterator[Finding]:
    """Requires the right to a custom CPU model where Proxmox does: to make a VM, or to change its type."""
    others = {vmid for vmid, config in snapshot.configs.items() if config.cpu_type != cpu_type}
    nodes = [vm.machine.name for vm in vms if vm.vmid in snapshot.free_vmids or vm.vmid in others]
    if nodes and not snapshot.may_set_cpu_type and (right := cpu_right(cpu_type)):
        yield failed(
            "privilege-missing",
            f"the provisioner lacks Mapping.Use on {right.path}, which it needs to give that CPU type to "
            f"{', '.join(nodes)}; `tenantry doctor` prints the command that grants it",
        )
