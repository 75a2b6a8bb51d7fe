"""Each VM of a plan, and the image that it starts from."""

import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from ipaddress import IPv4Interface

from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.plan.cluster import ExtraLink, Link, Machine, Size
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.tenant_file import GUEST_AGENT, Nodes
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import hardware
from tenantry.sites.proxmox.plan.access import cpu_right
from tenantry.sites.proxmox.plan.layout import Layout, Nic
from tenantry.sites.proxmox.plan.ledger import Entry, NodeHardware
from tenantry.sites.proxmox.plan.snapshot import Snapshot, VmConfig
from tenantry.sites.proxmox.settings import ProxmoxSettings

# The nocloud image reads its address from Proxmox's cloud-init drive, and names its NICs eth0, eth1, ...
PLATFORM = "nocloud"
# It ends the name of a pool's own image, so that no file passes from one resource to another. Deleting the
# first would delete the file.
_OF_POOL = "-pool.qcow2"
_LINK = "eth0"
_UUID_NAMESPACE = uuid.UUID("6f1d6c0e-8a57-4b0b-9d1c-5e7a3f2b9c41")


@dataclass(frozen=True)
class Image:
    schematic: Schematic
    url: str
    storage: str
    file_name: str
    host: str
    shared: bool

    @property
    def volume_id(self) -> str:
        return f"{self.storage}:import/{self.file_name}"

    @property
    def is_of_pool(self) -> bool:
        return self.file_name.endswith(_OF_POOL)

    @property
    def resource_name(self) -> str:
        return image_resource_name(self.file_name, self.host, shared=self.shared)


@dataclass(frozen=True)
class VmPlan:
    machine: Machine
    vmid: int
    host: str
    size: Nodes
    image: Image
    cpu_type: str
    has_guest_agent: bool
    # Where its boot disk is or goes.
    boot_storage: str
    hardware: NodeHardware
    # Of its first NIC.
    mtu: int | None
    nics: tuple[Nic, ...]
    was_stopped: bool
    # Whether it exists on another host, and goes to `host` in this run.
    migrates: bool = False

    @property
    def has_custom_nics(self) -> bool:
        return bool(self.mtu or self.nics)

    def is_equipped(self, config: VmConfig) -> bool:
        """Says whether a VM with this config has the planned data disks, NICs, devices and machine type."""
        return (
            not any(hardware.lacking_disks(self.hardware.disks, config))
            and hardware.mtu_of(config, 0) == self.mtu
            and len(hardware.numbered(config, "net").keys() - {"net0"}) == len(self.nics)
            and all(hardware.has_nic(config, self.machine.identity, nic) for nic in self.nics)
            and hardware.devices_in(config) == self.hardware.pci
            and ("q35" in config.options.get("machine", "")) == (self.hardware.machine == "q35")
        )


def image_resource_name(file_name: str, host: str, *, shared: bool) -> str:
    """Names the resource of an image. Unless its storage is shared, each host has one."""
    schematic = file_name.removesuffix(_OF_POOL).rpartition("-")[2]
    name = f"talos-{schematic}" if file_name.endswith(_OF_POOL) else "talos"
    return name if shared else f"{name}-on-{host}"


def is_shared_image(resource_name: str) -> bool:
    return "-on-" not in resource_name


def uuid_of(site: str, node: str, vmid: int, generation: int) -> str:
    """Returns a VM's SMBIOS UUID, which changes with each generation of the node."""
    return str(uuid.uuid5(_UUID_NAMESPACE, f"{site}/{node}/{vmid}/{generation}"))


def is_image_of(tenant: str, file_name: str) -> bool:
    return bool(
        re.fullmatch(rf"tenantry-{tenant}-talos-\d+\.\d+\.\d+-[0-9a-f]{{8}}(-pool)?\.qcow2", file_name)
    )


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
        link=Link(_LINK, layout.gateway, layout.segment.mtu),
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
    storages = {
        host.name: host.storages[site.images] for host in snapshot.hosts if site.images in host.storages
    }
    sharing = sorted(
        (name for name, storage in storages.items() if storage.shared and storage.available),
        key=lambda name: (site.is_emptying(name), name),
    )
    schematics = {pool: Schematic.of_pool(tenant, pool) for pool in tenant.virtual_pools}
    common = Schematic.for_extensions(settings.extensions)

    def image(schematic: Schematic, entry: Entry, vmid: int) -> Image:
        url = schematic.disk_image(site.image_factory, PLATFORM, settings.talos)
        # Each tenant has a file of its own, so that destroying one takes nothing from another.
        file_name = f"tenantry-{tenant.name}-talos-{settings.talos}-{schematic.id[:8]}"
        file_name += ".qcow2" if schematic == common else _OF_POOL
        if sharing:
            return Image(schematic, url, site.images, file_name, sharing[0], shared=True)
        # A host can leave the cluster once its VMs have been migrated.
        has_left = entry.host not in {host.name for host in snapshot.hosts} and vmid in snapshot.guests
        host = snapshot.guests[vmid].host if has_left else entry.host
        return Image(schematic, url, site.images, file_name, host, shared=False)

    def vm(node: str, pool: str, entry: Entry) -> VmPlan:
        vmid, size = layout.vmid(entry.slot), tenant.pools[pool]
        cpu_type, has_agent = size.cpu_type or site.cpu_type, GUEST_AGENT in schematics[pool].extensions
        nics, config = layout.nics(entry.slot, size.networks), snapshot.configs.get(vmid)
        model = model_of(cpu_type, has_agent, equipment_of(entry.hardware, layout.segment.mtu, nics))
        machine = replace(
            machine_of(tenant, layout, node, entry, Size(size.cpu, size.memory, size.disk, model)),
            extra_links=tuple(map(_extra_link, nics)),
            data_disks=tuple(map(hardware.user_volume, entry.hardware.disks)),
        )
        return VmPlan(
            machine=machine,
            vmid=vmid,
            host=entry.host,
            size=size,
            image=image(schematics[pool], entry, vmid),
            cpu_type=cpu_type,
            has_guest_agent=has_agent,
            boot_storage=(config and config.boot_storage) or site.boot_storage(entry.host, tenant.name),
            hardware=entry.hardware,
            mtu=layout.segment.mtu,
            nics=nics,
            was_stopped=vmid in snapshot.guests and snapshot.guests[vmid].status == "stopped",
            migrates=node in migrating,
        )

    return tuple(vm(node, pool, entries[node]) for node, pool in tenant.virtual_nodes.items())


def model_of(cpu_type: str | None, has_guest_agent: bool, equipment: Iterable[str]) -> str:
    """Returns a `Size.model`. Users' state holds it, and any other text would reboot their nodes."""
    return " ".join([str(cpu_type), str(has_guest_agent), *equipment])


def equipment_of(given: NodeHardware, mtu: int | None, nics: Iterable[Nic]) -> Iterator[str]:
    """Yields a word for each further thing that takes a power cycle to change."""
    yield from (f"disk={disk.name}:{disk.gibibytes}" for disk in given.disks)
    if mtu:
        yield f"mtu={mtu}"
    yield from (f"nic={nic.segment.bridge}:{nic.segment.vlan or ''}:{nic.segment.mtu or ''}" for nic in nics)
    yield from (f"pci={mapping}" for mapping in given.pci)
    if given.machine:
        yield f"machine={given.machine}"


def _extra_link(nic: Nic) -> ExtraLink:
    return ExtraLink(f"eth{nic.index}", IPv4Interface((nic.address, nic.subnet.prefixlen)), nic.segment.mtu)


def check_cpu_types(vms: Iterable[VmPlan], snapshot: Snapshot) -> Iterator[Finding]:
    """Requires the right to a custom CPU model where Proxmox does: to make a VM, or to change its type."""
    nodes = defaultdict(list)
    for vm in vms:
        config = snapshot.configs.get(vm.vmid)
        is_set = vm.vmid in snapshot.free_vmids or (config and config.cpu_type != vm.cpu_type)
        if is_set and vm.cpu_type in snapshot.forbidden_cpu_types and (right := cpu_right(vm.cpu_type)):
            nodes[right.path].append(vm.machine.name)
    for path, names in nodes.items():
        yield failed(
            "privilege-missing",
            f"the provisioner lacks Mapping.Use on {path}, which it needs to give that CPU type to "
            f"{', '.join(names)}; `tenantry doctor` prints the command that grants it",
        )
