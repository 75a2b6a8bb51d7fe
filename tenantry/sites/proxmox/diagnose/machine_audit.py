"""Compares what a tenant's VMs and storage are connected to with what they should be connected to."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tenantry.fleet.findings import Finding, Severity, failed, failures, ok, unverified, warning
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import access, ownership
from tenantry.sites.proxmox.plan.backing import backing_of
from tenantry.sites.proxmox.plan.layout import Layout, layout_for
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.network import firewall, isolation
from tenantry.sites.proxmox.plan.network.firewall import VmFirewall
from tenantry.sites.proxmox.plan.network.isolation import NOT_ISOLATED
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
        *_check_storage(ledger, snapshot),
        *(
            each
            for vmid, config in recorded.items()
            for each in _check_devices(vmid, config, tenant.name, layout)
        ),
    ]
    network = list(_check_network(tenant, layout, snapshot, ledger, live))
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
        *_isolation_limits(tenant, layout, snapshot),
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


def _check_storage(ledger: Ledger, snapshot: Snapshot) -> Iterator[Finding]:
    yield from ownership.check_backing(ledger.tenant, ledger, snapshot)
    name = access.storage_id(ledger.tenant)
    if name in snapshot.storages and (live := backing_of(snapshot.storages[name])) != backing_of(
        ledger.volumes or {}
    ):
        problem = f"storage {name} now leads to {live or 'another kind of store'}, which is not the tenant's"
        yield failed(
            "backing-shared", f"{problem}; remove it, and run: tenantry up {ledger.tenant} --refresh"
        )


def _check_devices(vmid: int, config: VmConfig, tenant: str, layout: Layout) -> Iterator[Finding]:
    for key, value in sorted(config.options.items()):
        volume = properties(value).get("") or properties(value).get("file", "none")
        if _HOST_DEVICE.fullmatch(key) or (key.startswith("serial") and value != "socket"):
            yield failed(
                "foreign-device", f"VM {vmid} is given something of its host's, as `{key}`; remove it"
            )
        elif _DRIVE.fullmatch(key) and volume != "none":
            is_a_claim = volume.startswith(f"{access.storage_id(tenant)}:")
            if not re.match(rf"[^:/]+:(\d+/)?vm-{layout.volume_owner if is_a_claim else vmid}-", volume):
                problem = "which its CSI token can delete" if is_a_claim else "which is not its own"
                yield failed(
                    "foreign-disk", f"VM {vmid} has {volume} as `{key}`, {problem}; detach or move it"
                )


def _check_network(
    tenant: Tenant[ProxmoxSettings],
    layout: Layout,
    snapshot: Snapshot,
    ledger: Ledger,
    live: Mapping[int, VmFirewall],
) -> Iterator[Finding]:
    if not tenant.site.firewall.isolate:
        yield failed(
            "not-isolated", f"{NOT_ISOLATED}: fleet.yaml does not set the site's `firewall.isolate: true`"
        )
    rules = firewall.rules(tenant, layout, snapshot.ledgers)
    for each in (
        *isolation.check_site(tenant.site, snapshot),
        *isolation.exceptions(tenant, rules, snapshot),
    ):
        yield each if each.severity is Severity.OK else replace(each, severity=Severity.FAILED)
    yield from check_vm_networks(tenant, snapshot, ledger, live)


def check_vm_networks(
    tenant: Tenant[ProxmoxSettings], snapshot: Snapshot, ledger: Ledger, live: Mapping[int, VmFirewall]
) -> Iterator[Finding]:
    """Reports the VMs whose NICs or firewall differ from the plan."""
    layout = layout_for(tenant.site, tenant.name, tenant.spec.id)
    rules = firewall.rules(tenant, layout, snapshot.ledgers) if tenant.site.firewall.isolate else None
    for node, vmid in ledger.vmids.items():
        if config := snapshot.configs.get(vmid):
            wanted = firewall.firewall_for_slot(ledger.nodes[node].slot, layout, rules) if rules else None
            for problem in _deviations(config, layout, live[vmid], wanted):
                yield failed("not-isolated", f"{NOT_ISOLATED}: VM {vmid} ({node}) {problem}")


def _deviations(
    config: VmConfig, layout: Layout, live: VmFirewall, wanted: VmFirewall | None
) -> Iterator[str]:
    nics = {key: properties(value) for key, value in config.options.items() if re.fullmatch(r"net\d+", key)}
    segment, own = layout.segment, nics.pop("net0", {})
    differences = {
        f"has another NIC, {', '.join(sorted(nics))}": bool(nics),
        f"is not on {segment} alone": (own.get("bridge"), own.get("tag"), own.get("trunks"))
        != (segment.bridge, segment.vlan and str(segment.vlan), None),
    }
    if wanted:
        differences |= {
            "has the firewall off on its NIC": own.get("firewall") != "1",
            "has its firewall off, or other options than it should": live.options != wanted.options,
            "may send from other addresses than it should": live.sources != wanted.sources,
            "has other rules than the files give": live.rules != wanted.rules,
        }
    if found := [text for text, holds in differences.items() if holds]:
        yield f"{', and '.join(found)}; `tenantry up --refresh` puts it right"


def _isolation_limits(
    tenant: Tenant[ProxmoxSettings], layout: Layout, snapshot: Snapshot
) -> Iterator[Finding]:
    """Warns about the operator's choices that no VM's firewall rule can make safe."""
    segment = layout.segment
    if any(pool.addresses for pool in tenant.static_pools.values()):
        yield warning("not-isolated", "its static machines are no VMs, so only your network can confine them")
    carries_vlans = any(
        found.vlans for host in snapshot.hosts if (found := host.interfaces.get(segment.bridge))
    )
    if carries_vlans and not (segment.vlan or segment.zone):
        problem = f"its NICs have no VLAN, so they can tag frames for any that {segment.bridge} carries"
        yield warning("not-isolated", f"{problem}; the rules do not look inside those")
