"""Finds where a run would touch something that is not the tenant's.

These checks matter because the provider adopts whatever holds a VMID.
"""

from collections.abc import Iterator, Mapping

from tenantry.fleet.findings import Finding, failed
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.backing import backing_of
from tenantry.sites.proxmox.plan.layout import VMIDS_PER_TENANT, Layout
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.network import records
from tenantry.sites.proxmox.plan.snapshot import Guest, Snapshot
from tenantry.sites.proxmox.plan.vms import VmPlan


def check_recorded_vms(tenant: str, snapshot: Snapshot) -> Iterator[Finding]:
    """Reports the ledger's VMs that exist, but have left the pool or lost the mark of ownership."""
    pool, ledger = access.pool_id(tenant), snapshot.ledger
    hosts = {vmid: ledger.nodes[node].host for node, vmid in ledger.vmids.items()} if ledger else {}
    for vmid in sorted(hosts.keys() - snapshot.free_vmids - ceded_vmids(tenant, snapshot).keys()):
        guest, config = snapshot.guests.get(vmid), snapshot.configs.get(vmid)
        if guest is None and hosts[vmid] in snapshot.dead_hosts:
            continue  # its host died while making it, before it could join the pool
        if guest is None or guest.pool != pool:
            yield failed(
                "vm-outside-pool",
                f"VMID {vmid} is taken, outside the pool; if it is {tenant}'s, put it back in pool {pool}:",
                access.pveum("pool", "modify", pool, "--vms", str(vmid), "--allow-move", "1"),
            )
        elif config and not access.bears_mark(config.description, tenant):
            remedy = f"if it is {tenant}'s, start its description with: {access.mark(tenant)}"
            yield failed("vm-unmarked", f"VM {vmid} lacks the mark; {remedy}")


def check_vmids(layout: Layout, vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[Finding]:
    """Reports the VMIDs that the tenant needs and that another guest has."""
    recorded = snapshot.ledger.vmids.values() if snapshot.ledger else ()
    for vmid in sorted({vm.vmid for vm in vms} - {*recorded} - snapshot.free_vmids):
        yield failed(
            "vmid-taken",
            f"VMID {vmid} is taken by a guest that is not this tenant's; move it, or change `id`",
        )
    if layout.volume_owner not in snapshot.free_vmids:
        yield failed(
            "vmid-taken",
            f"VMID {layout.volume_owner} must stay unused: it owns the tenant's volumes, and destroying "
            "a guest with that id would delete them; move that guest, or change `id`",
        )


def check_addresses(layout: Layout, vms: tuple[VmPlan, ...], snapshot: Snapshot) -> Iterator[Finding]:
    """Reports the addresses that new nodes need and that another machine has.

    A node's first config holds the cluster's keys, and is sent to whichever machine answers.
    """
    wanted = {vm.machine.address: vm.machine.name for vm in vms if vm.vmid in snapshot.free_vmids}
    for host in snapshot.hosts if wanted else ():
        for address in sorted(filter(layout.owns, host.addresses)):
            problem = f"{address} is in the tenant's range, but host {host.name} has it"
            yield failed("address-taken", f"{problem}; {layout.how_to_avoid(address)}")
    for address, user in (wanted | {layout.vip: "the VIP"}).items():
        if address in snapshot.answering:
            problem = (
                f"{address} is meant for {user}, but a machine that answers as Talos or Kubernetes has it"
            )
            yield failed("address-taken", f"{problem}; move that, or {layout.how_to_avoid(address)}")
    recorded = snapshot.ledger.nodes if snapshot.ledger else {}
    had = {node: entry.hardware.networks for node, entry in recorded.items()}
    further = {
        link.address.ip: vm.machine.name
        for vm in vms
        if vm.vmid in snapshot.free_vmids or had.get(vm.machine.name) != vm.hardware.networks
        for link in vm.machine.extra_links
    }
    for host in snapshot.hosts:
        for address in sorted(host.addresses & further.keys()):
            problem = f"{address} is meant for {further[address]}, but host {host.name} has it"
            remedy = "move that, or give the tenant another `range` of that network in its grant"
            yield failed("address-taken", f"{problem}; {remedy}")


def clashes_with(
    ledger: Ledger, others: Mapping[str, Ledger], *, has_own_segment: bool
) -> dict[str, Finding]:
    """Reports, by name, the tenants on the site that have this ledger's VMIDs, addresses or segment.

    The files cannot show a tenant of another fleet, or one whose own file was removed, renamed or broken.
    """
    found = {}
    for name, other in others.items():
        has_vmids = abs(int(other.fixed["vmids"]) - int(ledger.fixed["vmids"])) < VMIDS_PER_TENANT
        shared = records.shared_with(ledger, other, has_own_segment=has_own_segment)
        what = dict.fromkeys(["the VMIDs", *shared] if has_vmids else shared)
        if name != ledger.tenant and what:
            found[name] = failed(
                "vmid-taken" if has_vmids else "address-taken",
                f"tenant {name} is live, and has {', '.join(what)} that this one would get. "
                "A tenant cannot be renamed; a new one needs its own `id`, and its own grant if it has one",
            )
    return found


def other_owner(tenant: str, guest: Guest | None, ledgers: Mapping[str, Ledger]) -> str | None:
    """Returns the other tenant that has the guest both in its pool and in its ledger, if there is one."""
    name = (guest.pool or "").removeprefix(f"{access.PARENT_POOL}/") if guest else ""
    is_owner = guest and name != tenant and name in ledgers and guest.vmid in ledgers[name].vmids.values()
    return name if is_owner else None


def ceded_vmids(tenant: str, snapshot: Snapshot) -> dict[int, str]:
    """Returns the VMIDs in the tenant's ledger that a rival for its id has won, each with that rival."""
    recorded = snapshot.ledger.vmids.values() if snapshot.ledger else ()
    owners = {vmid: other_owner(tenant, snapshot.guests.get(vmid), snapshot.ledgers) for vmid in recorded}
    return {vmid: owner for vmid, owner in owners.items() if owner}


def check_ceded_vms(tenant: str, ledger: Ledger, snapshot: Snapshot) -> Iterator[Finding]:
    """Reports the VMs that the next ledger would still record, although they are another tenant's."""
    for vmid, owner in sorted(ceded_vmids(tenant, snapshot).items()):
        if vmid in ledger.vmids.values():
            yield failed(
                "vmid-taken",
                f"VM {vmid} is tenant {owner}'s, which has the same id. Run `tenantry destroy {tenant}`, "
                f"which leaves {owner} alone, and then give {tenant} another `id`",
            )


def check_backing(tenant: str, ledger: Ledger, snapshot: Snapshot) -> Iterator[Finding]:
    """Reports a backing store that another storage uses, or a storage that was not made for the tenant."""
    recorded = snapshot.ledger.storages if snapshot.ledger else {}
    for own, wanted in ledger.storages.items():
        backing = backing_of(wanted)
        for name, definition in snapshot.storages.items():
            if name != own and backing_of(definition) == backing:
                remedy = "remove that, or give the tenant a backing store of its own"
                yield failed("backing-shared", f"{backing} is already behind storage {name}; {remedy}")
            if name == own and own not in recorded and backing_of(definition) != backing:
                remedy = "remove it, or rename the tenant"
                yield failed(
                    "backing-shared", f"storage {own} exists, but was not made for this tenant; {remedy}"
                )


def check_live_backing(ledger: Ledger, snapshot: Snapshot) -> Iterator[Finding]:
    """Reports, beside what `check_backing` does, a storage of the tenant's that leads somewhere else."""
    yield from check_backing(ledger.tenant, ledger, snapshot)
    for name, definition in snapshot.storages.items():
        live = backing_of(definition)
        if access.is_storage_of(ledger.tenant, name) and live != backing_of(ledger.storages.get(name, {})):
            problem = (
                f"storage {name} now leads to {live or 'another kind of store'}, which is not the tenant's"
            )
            yield failed(
                "backing-shared", f"{problem}; remove it, and run: tenantry up {ledger.tenant} --refresh"
            )
