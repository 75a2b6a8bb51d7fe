"""What an edit of the files does to the ledger, and which edits would cost a live cluster its data."""

from collections.abc import Iterator, Mapping

from tenantry.fleet.findings import Finding, failed
from tenantry.fleet.plan.cluster import TALOS_CONTRACT
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan.backing import backing_of, next_classes
from tenantry.sites.proxmox.plan.layout import Layout
from tenantry.sites.proxmox.plan.ledger import Entry, Ledger
from tenantry.sites.proxmox.plan.network import records
from tenantry.sites.proxmox.plan.ownership import ceded_vmids
from tenantry.sites.proxmox.plan.placement.capacity import Demand
from tenantry.sites.proxmox.plan.snapshot import Snapshot
from tenantry.sites.proxmox.settings import ProxmoxSettings

_VMIDS_REASON = "its VMs are known by it; put it back, or destroy the tenant first"
_ADDRESSES_REASON = (
    "the cluster is bootstrapped, and its etcd and certificates hold its addresses; put it back"
)
_REASONS = {
    **dict.fromkeys(["site", "id", "vmids"], _VMIDS_REASON),
    **dict.fromkeys(
        ["podSubnet", "serviceSubnet", "cni"],
        "the cluster is bootstrapped, and its pods would lose their network; put it back",
    ),
    **dict.fromkeys(
        ["bridge", "vlan", "gateway"],
        "the cluster is bootstrapped, and all its nodes would be cut off at once; put it back",
    ),
    "volumes": "the cluster is bootstrapped, and its volumes would be left behind; put it back",
}


def next_ledger(
    tenant: Tenant[ProxmoxSettings], layout: Layout, snapshot: Snapshot, *, rotates: bool
) -> tuple[Ledger, list[Finding]]:
    """Returns the ledger for the current files, and a failure for each change that is not allowed.

    The ledger has the nodes that were recorded before; allocation adds the new ones.
    """
    before, rotation = snapshot.ledger, tenant.settings.rotation
    # Turning CSI off keeps the storage: it may hold volumes.
    volumes = tenant.site.volumes_for(tenant.name) if tenant.has_csi else before.volumes if before else None
    ledger = Ledger(
        tenant=tenant.name,
        ca=before.ca if before else "",
        current_ca=before.current_ca if before else "",
        contract=before.contract if before else TALOS_CONTRACT,
        token_generation=before.token_generation + (rotates or rotation != before.rotation) if before else 0,
        rotation=rotation,
        fixed=_fixed_settings(tenant, layout),
        software=_software(tenant),
        volumes=volumes,
        volume_classes=next_classes(tenant, before),
        chosen=records.chosen_entries(layout),
        networks=records.network_entries(tenant, layout),
        is_hosted=tenant.is_hosted,
        nodes=before.nodes if before else {},
    )
    changes = dict(_changes(before, ledger)) if before else {}
    if not (before and changes):
        return ledger, []
    # Only a ledger with a serial was claimed before any VM. Without one, the state may hold the rival's VMs.
    ceded = ceded_vmids(tenant.name, snapshot) if before.serial else {}
    if before.never_bootstrapped and snapshot.free_vmids.union(ceded).issuperset(before.vmids.values()):
        return ledger.model_copy(update={"nodes": {}}), []
    if (
        before.never_bootstrapped
        and not changes.keys() & {"site", "id", "vmids"}
        and _slots_fit(before.nodes, layout)
    ):
        is_remade = bool(changes.keys() - {"volumes"})
        nodes = {
            node: each.model_copy(update={"generation": each.generation + is_remade})
            for node, each in before.nodes.items()
        }
        return ledger.model_copy(update={"nodes": nodes}), []
    reasons = dict.fromkeys(changes, _VMIDS_REASON) if before.never_bootstrapped else _REASONS
    return ledger, [
        failed("cannot-change", f"{name} cannot change {change}: {reasons.get(name, _ADDRESSES_REASON)}")
        for name, change in changes.items()
    ]


def check_node_edits(
    tenant: Tenant[ProxmoxSettings], ledger: Ledger, snapshot: Snapshot
) -> Iterator[Finding]:
    """Refuses to shrink a boot disk, or to replace a control-plane node that is not in `retired`."""
    wanted = tenant.virtual_nodes
    for node, vmid in ledger.vmids.items():
        if node in wanted and (live := snapshot.configs.get(vmid)):
            # A disk that an admin has grown is left at that size.
            current = min(live.disk, Demand.from_ledger(ledger.nodes[node].size).disk)
            if (disk := tenant.pools[wanted[node]].disk) < current:
                sizes = f"from {format_size(current)} to {format_size(disk)}"
                problem = f"the boot disk of {node} cannot shrink {sizes}"
                yield failed(
                    "cannot-change",
                    f"{problem}; put `disk` back, or replace the node by naming it in `retired`",
                )
    members = {
        node
        for node, entry in ledger.nodes.items()
        if not entry.retired and tenant.pool_of(node) == CONTROL_PLANE
    }
    joining = [node for node, pool in wanted.items() if pool == CONTROL_PLANE and node not in members]
    unnamed = sorted(members - {*wanted, *tenant.spec.retired})
    # Taking a name out of `retired` would do this. Reverting a replacement that has not ended does not.
    if unnamed and any(ledger.vmids.get(node) not in snapshot.guests for node in joining):
        problem = f"{', '.join(joining)} would replace {', '.join(unnamed)} in the control plane"
        yield failed("cannot-change", f"{problem}; to allow that, name what leaves in `retired`")


def _slots_fit(nodes: Mapping[str, Entry], layout: Layout) -> bool:
    return all(layout.has_slot(each.slot) for each in nodes.values())


def _changes(before: Ledger, after: Ledger) -> Iterator[tuple[str, str]]:
    pairs = {name: (old, after.fixed.get(name)) for name, old in before.fixed.items()}
    if "vip" in before.chosen | after.chosen and not before.is_hosted:
        pairs["vip"] = (str(records.vip_of(before)), str(records.vip_of(after)))
    if before.volumes and after.volumes:
        pairs["volumes"] = (str(backing_of(before.volumes)), backing_of(after.volumes))
    yield from ((name, f"from {old} to {new}") for name, (old, new) in pairs.items() if old != new)


def _fixed_settings(tenant: Tenant[ProxmoxSettings], layout: Layout) -> dict[str, str]:
    settings = tenant.settings
    values = {
        "site": tenant.spec.site,
        "id": tenant.spec.id,
        "vmids": layout.first_vmid,
        "addresses": f"{layout.first}-{layout.last}/{layout.subnet.prefixlen}",
        "gateway": layout.gateway,
        "bridge": layout.segment.bridge,
        "vlan": layout.segment.vlan or "none",
        "podSubnet": settings.pod_subnet,
        "serviceSubnet": settings.service_subnet,
        "cni": settings.cni,
    }
    return {name: str(value) for name, value in values.items()}


def _software(tenant: Tenant[ProxmoxSettings]) -> dict[str, str]:
    settings = tenant.settings
    extensions = " ".join(Schematic.for_extensions(settings.extensions).extensions) or "none"
    return {"talos": str(settings.talos), "kubernetes": str(settings.kubernetes), "extensions": extensions}
