"""Compares what a tenant's VMs and storage are connected to with what they should be connected to."""

import re
from collections.abc import Iterator, Mapping

from tenantry.fleet.findings import Finding, failed, failures, ok, unverified
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import access, ownership
from tenantry.sites.proxmox.plan.layout import Layout, layout_for
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.network.audit import check_network, isolation_limits
from tenantry.sites.proxmox.plan.network.firewall import VmFirewall
from tenantry.sites.proxmox.plan.snapshot import Snapshot, VmConfig, properties
from tenantry.sites.proxmox.settings import ProxmoxSettings

_DRIVE = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|unused)\d+")
_HOST_DEVICE = re.compile(r"(hostpci|usb|virtiofs|parallel)\d+|args|ivshmem")


def audit_machines(
    tenant: Tenant[ProxmoxSettings], snapshot: Snapshot, ledger: Ledger, live: Mapping[int, VmFirewall]
) -> list[Finding]:
    layout = layout_for(tenant.site, tenant.name, tenant.spec.id)
    recorded = {vmid: snapshot.configs[vmid] for vmid in ledger.vmids.values() if vmid in snapshot.configs}
    machines = [
        *ownership.check_recorded_vms(tenant.name, snapshot),
        *_foreign_guests(ledger, snapshot),
        *ownership.check_live_backing(ledger, snapshot),
        *(
            each
            for vmid, config in recorded.items()
            for each in _check_devices(
                vmid, config, tenant.name, layout, _granted_devices(tenant, ledger, vmid)
            )
        ),
    ]
    network = list(check_network(tenant, layout, snapshot, ledger, live))
    unread = [
        unverified("not-checked", f"VM {vmid}: its host, {guest.host}, is offline")
        for vmid in ledger.vmids.values()
        if (guest := snapshot.guests.get(vmid))
        and guest.pool == access.pool_id(tenant.name)
        and vmid not in recorded
    ]
    isolated = ok("network", f"{len(recorded)} of its VMs are on {layout.segment}, with their rules in force")
    return [
        *(machines or [ok("machines", "its pool holds its own VMs, and they have only their own disks")]),
        *([] if failures(network) else [isolated]),
        *network,
        *isolation_limits(tenant, layout, snapshot),
        *unread,
    ]


def _foreign_guests(ledger: Ledger, snapshot: Snapshot) -> Iterator[Finding]:
    pool = access.pool_id(ledger.tenant)
    for vmid in sorted(
        {guest.vmid for guest in snapshot.guests.values() if guest.pool == pool} - {*ledger.vmids.values()}
    ):
        removal = access.pveum("pool", "modify", pool, "--vms", str(vmid), "--delete", "1")
        yield failed(
            "stranger-in-pool",
            f"guest {vmid} is in the pool, but is not the tenant's. To take it out:",
            removal,
        )


def _granted_devices(tenant: Tenant[ProxmoxSettings], ledger: Ledger, vmid: int) -> dict[str, str]:
    """Returns the mapping for each of the VM's PCI slots, as far as fleet.yaml still grants it."""
    (entry,) = (ledger.nodes[node] for node, each in ledger.vmids.items() if each == vmid)
    granted = tenant.site.grant(tenant.name).pci
    return {f"hostpci{index}": name for index, name in enumerate(entry.hardware.pci) if name in granted}


def _check_devices(
    vmid: int, config: VmConfig, tenant: str, layout: Layout, devices: Mapping[str, str]
) -> Iterator[Finding]:
    for key, value in sorted(config.options.items()):
        volume = properties(value).get("") or properties(value).get("file", "none")
        if key in devices and properties(value).get("mapping") == devices[key]:
            continue
        if _HOST_DEVICE.fullmatch(key) or (key.startswith("serial") and value != "socket"):
            yield failed(
                "foreign-device", f"VM {vmid} is given something of its host's, as `{key}`; remove it"
            )
        elif _DRIVE.fullmatch(key) and volume != "none":
            is_a_claim = access.is_storage_of(tenant, volume.partition(":")[0])
            if not re.match(rf"[^:/]+:(\d+/)?vm-{layout.volume_owner if is_a_claim else vmid}-", volume):
                problem = "which its CSI token can delete" if is_a_claim else "which is not its own"
                yield failed(
                    "foreign-disk", f"VM {vmid} has {volume} as `{key}`, {problem}; detach or move it"
                )
