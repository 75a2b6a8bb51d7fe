"""Why a run would touch something that is not the tenant's. The provider adopts whatever holds a VMID."""

from collections.abc import Iterator

from fleet.sites.proxmox import access
from fleet.sites.proxmox.backing import backing_of
from fleet.sites.proxmox.layout import Layout
from fleet.sites.proxmox.ledger import Ledger
from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.sites.proxmox.snapshot import Snapshot
from fleet.sites.proxmox.vms import VmPlan
from fleet.tenant import Tenant


def doubtful_vms(tenant: str, snapshot: Snapshot) -> Iterator[str]:
    """Those of the ledger that exist, but can no longer be told from a stranger's."""
    pool, recorded = access.pool_id(tenant), snapshot.ledger.vmids.values() if snapshot.ledger else ()
    for vmid in sorted({*recorded} - snapshot.free_vmids):
        vm = snapshot.vms.get(vmid)
        if vm is None or vm.pool != pool:
            yield f"VMID {vmid} is taken, outside the pool; if it is {tenant}'s, put it back in pool {pool}"
        elif vm.config and not access.bears_mark(vm.config.description, tenant):
            mark = access.mark(tenant)
            yield f"VM {vmid} lacks the mark; if it is {tenant}'s, start its description with: {mark}"


def taken_vmids(layout: Layout, vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[str]:
    recorded = snapshot.ledger.vmids.values() if snapshot.ledger else ()
    for vmid in sorted({vm.vmid for vm in vms} - {*recorded} - snapshot.free_vmids):
        parent, _, other = ((vmid in snapshot.vms and snapshot.vms[vmid].pool) or "").partition("/")
        if parent == access.PARENT_POOL and other:
            yield f"VMID {vmid} is tenant {other}'s. A tenant cannot be renamed; a new one needs its own `id`"
        else:
            yield f"VMID {vmid} is taken by a guest that is not this tenant's; move it, or change `id`"
    if layout.volume_owner not in snapshot.free_vmids:
        yield (
            f"VMID {layout.volume_owner} must stay unused: it owns the tenant's volumes, and destroying "
            "a guest with that id would delete them; move that guest, or change `id`"
        )


def shared_backing(tenant: Tenant[ProxmoxSettings], ledger: Ledger, snapshot: Snapshot) -> Iterator[str]:
    if ledger.volumes is None:
        return
    own, backing = access.storage_id(tenant.name), backing_of(ledger.volumes)
    for name, definition in snapshot.storages.items():
        if name != own and backing_of(definition) == backing:
            yield f"{backing} is already behind storage {name}; give the tenant `volumes` of its own"
        recorded = snapshot.ledger and snapshot.ledger.volumes
        if name == own and not recorded and backing_of(definition) != backing:
            yield f"storage {own} exists, but was not made for this tenant; remove it, or rename the tenant"
