"""From the files and one snapshot to everything that a Proxmox tenant consists of."""

import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fleet.cluster import TALOS_CONTRACT, ClusterPlan, Link, Machine, static_machines
from fleet.errors import TenantryError, listing
from fleet.schematic import Schematic
from fleet.sites import SitePlan
from fleet.sites.proxmox import access
from fleet.sites.proxmox.allocation import allocate
from fleet.sites.proxmox.backing import backing_of
from fleet.sites.proxmox.layout import Layout, layout_for
from fleet.sites.proxmox.ledger import FORMAT, Entry, Ledger
from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.sites.proxmox.snapshot import Snapshot
from fleet.tenant import Tenant
from fleet.tenant_file import Nodes

BOOT_DISK = "scsi0"
# The nocloud image reads its address from Proxmox's cloud-init drive, and names its first NIC so.
PLATFORM = "nocloud"
_LINK = "eth0"
_UUID_NAMESPACE = uuid.UUID("6f1d6c0e-8a57-4b0b-9d1c-5e7a3f2b9c41")


@dataclass(frozen=True)
class Image:
    url: str
    storage: str
    file_name: str
    host: str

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


@dataclass(frozen=True)
class ProxmoxPlan(SitePlan):
    tenant: Tenant[ProxmoxSettings]
    layout: Layout
    # Its `ca` is empty until the Secrets resource supplies the fingerprint.
    ledger: Ledger
    # Whether volumes that are already behind the storage count as this tenant's.
    owns_volumes: bool
    identities: tuple[access.Identity, ...]
    vms: tuple[VmPlan, ...]


def plan(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> ProxmoxPlan:
    layout = layout_for(tenant.site, tenant.name, tenant.spec.id)
    ledger = _next_ledger(tenant, layout, snapshot)
    vms = _vms(tenant, layout, ledger.nodes, snapshot)
    _refuse(tenant, [*_strangers(tenant, layout, vms, snapshot), *_shared_backing(tenant, ledger, snapshot)])
    controllers = [name for name, on in (("ccm", tenant.has_ccm), ("csi", tenant.has_csi)) if on]
    return ProxmoxPlan(
        cluster=ClusterPlan(
            tenant=tenant,
            vip=layout.vip,
            subnet=layout.subnet,
            machines=(*(vm.machine for vm in vms), *static_machines(tenant)),
            image_factory=tenant.site.image_factory,
            contract=ledger.contract,
            recorded_ca=ledger.ca or None,
        ),
        warnings=(
            *_crowding(vms),
            *_sizes_not_applied(vms, snapshot),
            *_leftovers(tenant, snapshot),
            *_missing(vms, snapshot),
        ),
        tenant=tenant,
        layout=layout,
        ledger=ledger,
        owns_volumes=tenant.site.grant(tenant.name).adopt_volumes
        or bool(snapshot.ledger and snapshot.ledger.volumes == ledger.volumes),
        identities=tuple(access.identity(tenant.name, controller) for controller in controllers),
        vms=vms,
    )


def _refuse(tenant: Tenant[ProxmoxSettings], reasons: list[str]) -> None:
    if reasons:
        raise TenantryError(
            listing(f"Tenant {tenant.name} cannot be applied, so nothing was changed.", reasons)
        )


def _fixed_settings(tenant: Tenant[ProxmoxSettings], layout: Layout) -> dict[str, str]:
    settings = tenant.settings
    values = {
        "site": tenant.spec.site,
        "id": tenant.spec.id,
        "vmids": layout.first_vmid,
        "addresses": f"{layout.first}-{layout.last}/{layout.subnet.prefixlen}",
        "gateway": layout.gateway,
        "bridge": layout.bridge,
        "vlan": layout.vlan or "none",
        "podSubnet": settings.pod_subnet,
        "serviceSubnet": settings.service_subnet,
        "talos": settings.talos,
        "kubernetes": settings.kubernetes,
        "extensions": " ".join(Schematic.of(settings.extensions).extensions) or "none",
    }
    return {name: str(value) for name, value in values.items()}


def _next_ledger(tenant: Tenant[ProxmoxSettings], layout: Layout, snapshot: Snapshot) -> Ledger:
    before = snapshot.ledger
    fixed = _fixed_settings(tenant, layout)
    # Turning CSI off keeps the storage: it may hold volumes.
    volumes = tenant.site.volumes_for(tenant.name) if tenant.has_csi else before.volumes if before else None
    nodes = before.nodes if before else {}
    if before and (changes := list(_changes(before, fixed, volumes))):
        if not snapshot.free_vmids.issuperset(before.vmids.values()):
            _refuse(tenant, changes)
        nodes = {}
    return Ledger(
        tenantry=FORMAT,
        tenant=tenant.name,
        ca=before.ca if before else "",
        contract=before.contract if before else TALOS_CONTRACT,
        token_generation=before.token_generation if before else 0,
        fixed=fixed,
        volumes=volumes,
        nodes=allocate(tenant, layout, nodes, snapshot),
    )


def _changes(before: Ledger, fixed: Mapping[str, str], volumes: Mapping[str, str] | None) -> Iterator[str]:
    pairs = {name: (old, fixed.get(name)) for name, old in before.fixed.items()}
    if before.volumes and volumes:
        pairs["volumes"] = (str(backing_of(before.volumes)), backing_of(volumes))
    for name, (old, new) in pairs.items():
        if old != new:
            yield f"{name} cannot change from {old} to {new} once the tenant has VMs; put it back"


def _vms(
    tenant: Tenant[ProxmoxSettings], layout: Layout, entries: Mapping[str, Entry], snapshot: Snapshot
) -> tuple[VmPlan, ...]:
    site, settings = tenant.site, tenant.settings
    schematic = Schematic.of(settings.extensions)
    url = schematic.disk_image(site.image_factory, PLATFORM, settings.talos)
    # Each tenant has a file of its own, so that destroying one takes nothing from another.
    file_name = f"tenantry-{tenant.name}-talos-{settings.talos}-{schematic.id[:8]}.qcow2"
    shared = any(host.storages[site.images].shared for host in snapshot.hosts if site.images in host.storages)
    first_host = min(entries.values(), key=lambda entry: entry.slot).host

    def vm(node: str, pool: str, entry: Entry) -> VmPlan:
        vmid = layout.vmid(entry.slot)
        machine = Machine(
            name=node,
            pool=pool,
            address=layout.address(entry.slot),
            platform=PLATFORM,
            identity=str(uuid.uuid5(_UUID_NAMESPACE, f"{tenant.spec.site}/{node}/{vmid}/{entry.generation}")),
            link=Link(_LINK, layout.gateway),
            under_ccm=tenant.has_ccm,
        )
        image = Image(url, site.images, file_name, first_host if shared else entry.host)
        return VmPlan(machine, vmid, entry.host, tenant.pools[pool], image)

    return tuple(vm(node, pool, entries[node]) for node, pool in tenant.virtual_nodes.items())


def _strangers(
    tenant: Tenant[ProxmoxSettings], layout: Layout, vms: tuple[VmPlan, ...], snapshot: Snapshot
) -> Iterator[str]:
    """The provider adopts whatever holds a VMID, and would later destroy it."""
    pool = access.pool_id(tenant.name)
    recorded = set(snapshot.ledger.vmids.values()) if snapshot.ledger else set()
    for vmid in sorted({*recorded, *(vm.vmid for vm in vms)} - snapshot.free_vmids):
        vm = snapshot.vms.get(vmid)
        if vm is None or vm.pool != pool or vmid not in recorded:
            remedy = (
                f"if it is this tenant's, put it back in pool {pool}" if vmid in recorded else "change `id`"
            )
            yield f"VMID {vmid} is taken by a guest that is not known to be this tenant's; {remedy}"
        elif vm.config and not access.bears_mark(vm.config.description, tenant.name):
            mark = access.mark(tenant.name)
            yield f"VM {vmid} lacks the mark; if it is this tenant's, start its description with: {mark}"
    if layout.volume_owner not in snapshot.free_vmids:
        yield (
            f"VMID {layout.volume_owner} must stay unused: it owns the tenant's volumes, and destroying "
            "a guest with that id would delete them; move that guest, or change `id`"
        )


def _shared_backing(tenant: Tenant[ProxmoxSettings], ledger: Ledger, snapshot: Snapshot) -> Iterator[str]:
    if ledger.volumes is None:
        return
    own, backing = access.storage_id(tenant.name), backing_of(ledger.volumes)
    for name, definition in snapshot.storages.items():
        if name != own and backing_of(definition) == backing:
            yield f"{backing} is already behind storage {name}; give the tenant `volumes` of its own"
        recorded = snapshot.ledger and snapshot.ledger.volumes
        if name == own and not recorded and backing_of(definition) != backing:
            yield f"storage {own} exists, but was not made for this tenant; remove it, or rename the tenant"


def _crowding(vms: tuple[VmPlan, ...]) -> Iterator[str]:
    hosts = Counter(vm.host for vm in vms if vm.machine.is_control_plane)
    for host, count in hosts.items():
        if count > 1:
            yield f"{count} control-plane nodes share host {host}: no other was usable when they were made"


def _sizes_not_applied(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[str]:
    for vm in vms:
        if (live := snapshot.vms.get(vm.vmid)) and live.config:
            if live.config.disk != vm.size.disk:
                yield f"{vm.machine.name} keeps the boot disk that it has: `disk` applies to new nodes only"
            if (live.config.cpu, live.config.memory) != (vm.size.cpu, vm.size.memory):
                yield f"{vm.machine.name} gets its new CPU and memory once VM {vm.vmid} is power-cycled"


def _missing(vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[str]:
    recorded = snapshot.ledger.nodes if snapshot.ledger else {}
    for vm in vms:
        if (entry := recorded.get(vm.machine.name)) and not entry.retired and vm.vmid in snapshot.free_vmids:
            yield f"VM {vm.vmid} ({vm.machine.name}) is not there; if it was deleted by hand, use --refresh"


def _leftovers(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> Iterator[str]:
    if snapshot.ledger is None:
        return
    for node, vmid in snapshot.ledger.vmids.items():
        if snapshot.ledger.nodes[node].retired and vmid in snapshot.vms and node not in tenant.virtual_nodes:
            yield f"{node} was removed earlier, but VM {vmid} still exists; if this run leaves it, delete it"
