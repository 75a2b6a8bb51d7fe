"""From the files and one snapshot to everything that a Proxmox tenant consists of."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fleet.cluster import TALOS_CONTRACT, ClusterPlan, static_machines
from fleet.errors import TenantryError, listing
from fleet.schematic import Schematic
from fleet.sites import SitePlan
from fleet.sites.proxmox import access, cautions, ownership
from fleet.sites.proxmox.allocation import allocate
from fleet.sites.proxmox.backing import backing_of
from fleet.sites.proxmox.layout import Layout, layout_for
from fleet.sites.proxmox.ledger import FORMAT, Ledger
from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.sites.proxmox.snapshot import Snapshot
from fleet.sites.proxmox.vms import VmPlan, planned_vms
from fleet.tenant import Tenant


@dataclass(frozen=True)
class ProxmoxPlan(SitePlan):
    tenant: Tenant[ProxmoxSettings]
    layout: Layout
    # Its `ca` is empty until the Secrets resource supplies the fingerprint.
    ledger: Ledger
    # Whether the ledger names this backing store already, which makes its volumes this tenant's.
    owns_volumes: bool
    identities: tuple[access.Identity, ...]
    vms: tuple[VmPlan, ...]


def plan(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> ProxmoxPlan:
    layout = layout_for(tenant.site, tenant.name, tenant.spec.id)
    ledger = _next_ledger(tenant, layout, snapshot)
    vms = planned_vms(tenant, layout, ledger.nodes, snapshot)
    _refuse(
        tenant,
        [
            *ownership.doubtful_vms(tenant.name, snapshot),
            *ownership.taken_vmids(layout, vms, snapshot),
            *ownership.shared_backing(tenant, ledger, snapshot),
        ],
    )
    controllers = [name for name, on in (("ccm", tenant.has_ccm), ("csi", tenant.has_csi)) if on]
    return ProxmoxPlan(
        cluster=ClusterPlan(
            tenant=tenant,
            vip=layout.vip,
            subnet=layout.subnet,
            machines=(*(vm.machine for vm in vms), *static_machines(tenant)),
            image_factory=tenant.site.image_factory,
            site_address=tenant.site.endpoint,
            contract=ledger.contract,
            recorded_ca=ledger.ca or None,
        ),
        warnings=tuple(cautions.about(tenant, vms, snapshot)),
        tenant=tenant,
        layout=layout,
        ledger=ledger,
        owns_volumes=bool(snapshot.ledger and snapshot.ledger.volumes == ledger.volumes),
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
    }
    return {name: str(value) for name, value in values.items()}


def _software(tenant: Tenant[ProxmoxSettings]) -> dict[str, str]:
    settings = tenant.settings
    extensions = " ".join(Schematic.of(settings.extensions).extensions) or "none"
    return {"talos": str(settings.talos), "kubernetes": str(settings.kubernetes), "extensions": extensions}


def _next_ledger(tenant: Tenant[ProxmoxSettings], layout: Layout, snapshot: Snapshot) -> Ledger:
    before = snapshot.ledger
    fixed, software = _fixed_settings(tenant, layout), _software(tenant)
    # Turning CSI off keeps the storage: it may hold volumes.
    volumes = tenant.site.volumes_for(tenant.name) if tenant.has_csi else before.volumes if before else None
    nodes = before.nodes if before else {}
    if before and (changes := list(_changes(before, fixed | software, volumes))):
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
        software=software,
        volumes=volumes,
        nodes=allocate(tenant, layout, nodes, snapshot),
    )


def _changes(before: Ledger, fixed: Mapping[str, str], volumes: Mapping[str, str] | None) -> Iterator[str]:
    pairs = {name: (old, fixed.get(name)) for name, old in (before.fixed | before.software).items()}
    if before.volumes and volumes:
        pairs["volumes"] = (str(backing_of(before.volumes)), backing_of(volumes))
    for name, (old, new) in pairs.items():
        if old != new:
            yield f"{name} cannot change from {old} to {new} once the tenant has VMs; put it back"
