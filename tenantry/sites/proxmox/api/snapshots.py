"""Takes the one snapshot that a run is planned from. Nothing here writes."""

import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Address

from tenantry.clients.hosted.endpoint import address_of
from tenantry.clients.kubernetes.client import management_address
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import raise_for_failures
from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT
from tenantry.fleet.schema.values import MIB
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.api import rights
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row, in_parallel, login_for
from tenantry.sites.proxmox.api.survey import guests_in, survey
from tenantry.sites.proxmox.api.volumes import withdrawn_volumes
from tenantry.sites.proxmox.diagnose import preflight, privileges
from tenantry.sites.proxmox.plan import access, ledger, workloads
from tenantry.sites.proxmox.plan.evacuation import hosts_of, with_retired
from tenantry.sites.proxmox.plan.hardware import devices_in
from tenantry.sites.proxmox.plan.layout import Layout, layout_for
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.ownership import check_recorded_vms
from tenantry.sites.proxmox.plan.placement.allocation import vmids_to_ask_about
from tenantry.sites.proxmox.plan.snapshot import (
    BOOT_DISK,
    Guest,
    Orphan,
    Snapshot,
    Survey,
    VmConfig,
    drive_size,
)
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.reports import SiteRecord

_PROBE_SECONDS = 1

# A storage's rows, by its id and the host that listed them.
Listings = dict[tuple[str, str], list[Row]]


def observe(tenant: Tenant[ProxmoxSettings], *, to_write: bool) -> Snapshot:
    """Refuses a site that cannot be used, and otherwise reads all that the tenant's plan needs."""
    api = Proxmox(login_for(tenant.site))
    seen, held = _survey_usable_site(api, tenant, to_write)
    raise_for_failures(tenant.name, privileges.altered_roles(held.roles, workloads.identities(tenant)))
    return read_for_plan(api, tenant, seen)


def record(tenant: Tenant[ProxmoxSettings], *, to_write: bool) -> SiteRecord | None:
    """Reads the tenant's ledger, and which of its VMs are gone or in doubt. None means no ledger."""
    api = Proxmox(login_for(tenant.site))
    snapshot = read_tenant(api, tenant, _survey_usable_site(api, tenant, to_write)[0])
    if snapshot.ledger is None:
        return None
    lost = [node for node, vmid in snapshot.ledger.vmids.items() if vmid in snapshot.free_vmids]
    return SiteRecord(
        snapshot.ledger.ca,
        snapshot.ledger.volumes,
        list(check_recorded_vms(tenant.name, snapshot)),
        lost,
        volume_classes=snapshot.ledger.volume_classes,
    )


def read_tenant(api: Proxmox, tenant: Tenant[ProxmoxSettings], seen: Survey) -> Snapshot:
    """Adds the tenant's ledger, its VMs' configs and its free VMIDs to a survey of the site."""
    pool = find_pool(api, access.pool_id(tenant.name))
    recorded = ledger.decode(pool.get("comment", ""), tenant.name) if pool else None
    site, in_pool = tenant.site, [g for g in seen.guests.values() if g.pool == access.pool_id(tenant.name)]
    # Whichever nodes an evacuation replaces, these are all the VMIDs that their successors can get.
    most_replaced = with_retired(tenant, _nodes_to_evacuate(site, recorded, seen))
    asked = vmids_to_ask_about(most_replaced, layout_for(site, tenant.name, tenant.spec.id), recorded)
    own = [guest for guest in in_pool if seen.is_online(guest.host)]
    hidden = sorted(asked - seen.guests.keys())
    configs = in_parallel(lambda guest: read_config(api, guest), own)
    free = in_parallel(lambda vmid: is_free(api, vmid), hidden)
    return Snapshot(
        **vars(seen),
        ledger=recorded,
        configs={guest.vmid: config for guest, config in zip(own, configs, strict=True)},
        free_vmids=frozenset(vmid for vmid, yes in zip(hidden, free, strict=True) if yes),
        dead_hosts=frozenset(filter(seen.reports_offline, site.lost)),
        may_migrate=any(guest.host in site.draining for guest in own)
        and rights.may_migrate(api, tenant.name),
    )


def with_hosted_address(tenant: Tenant[ProxmoxSettings], snapshot: Snapshot) -> Snapshot:
    """Adds the address that a live hosted tenant's rules must name. Only the management cluster knows it."""
    address = address_of(tenant) if tenant.is_hosted and snapshot.ledger else None
    return replace(snapshot, hosted_address=address) if address else snapshot


def read_for_plan(
    api: Proxmox, tenant: Tenant[ProxmoxSettings], seen: Survey, *, with_volumes: bool = False
) -> Snapshot:
    """Reads the tenant as `read_tenant` does and, if its VMs come, go or move, what placing them needs."""
    snapshot = replace(read_tenant(api, tenant, seen), management_address=management_address(tenant))
    snapshot = replace(snapshot, withdrawn_volumes=withdrawn_volumes(api, tenant, snapshot.ledger))
    hosts = hosts_of(snapshot)
    wanted = with_retired(tenant, snapshot.ledger.replaced if snapshot.ledger else ()).virtual_nodes
    needs_hosts = any(node not in hosts or tenant.site.is_emptying(hosts[node]) for node in wanted)
    recorded = snapshot.ledger.nodes if snapshot.ledger else {}
    devices = {node: tuple(tenant.pools[pool].pci) for node, pool in wanted.items() if tenant.pools[pool].pci}
    if devices and (needs_hosts or any(recorded[node].hardware.pci != pci for node, pci in devices.items())):
        snapshot = replace(snapshot, held_devices=_held_devices(api, snapshot))
    if with_volumes or needs_hosts or hosts.keys() - wanted.keys():
        snapshot = _with_local_volumes(api, snapshot)
    if not needs_hosts:
        return snapshot
    layout = layout_for(tenant.site, tenant.name, tenant.spec.id)
    volumes = vm_volumes(api, tenant.site, snapshot, [tenant])
    return replace(
        snapshot,
        foreign_disks=_foreign_disks(volumes, snapshot),
        orphans=tuple(each for each in with_owners(volumes) if each.vmid in snapshot.free_vmids),
        answering=frozenset(() if tenant.is_unreviewed else _addresses_in_use(tenant, layout, snapshot)),
    )


def _nodes_to_evacuate(site: ProxmoxSettings, recorded: Ledger | None, seen: Survey) -> list[str]:
    """Returns the nodes that were replaced to empty a host, and all that may be now."""
    if recorded is None:
        return []
    hosts = {
        node: seen.guests[vmid].host if vmid in seen.guests else recorded.nodes[node].host
        for node, vmid in recorded.vmids.items()
    }
    return [*recorded.replaced, *(node for node, host in hosts.items() if site.is_emptying(host))]


def guests_and_online_hosts(site: ProxmoxSettings) -> tuple[dict[int, Guest], set[str]]:
    rows = Proxmox(login_for(site)).get("/cluster/resources")
    return guests_in(rows), {
        row["node"] for row in rows if row["type"] == "node" and row.get("status") == "online"
    }


def find_pool(api: Proxmox, pool: str) -> Row | None:
    """Returns the pool with its members, or None if it does not exist. A hidden pool is an error."""
    found: list[Row] | None = api.find("/pools", poolid=pool)
    if found == []:
        raise TenantryError(f"Proxmox hides pool {pool}: the provisioner lacks Pool.Audit on /pool/{pool}.")
    return found[0] if found else None


def is_free(api: Proxmox, vmid: int) -> bool:
    """Says whether no guest has the VMID. Unlike the lists, this knows guests that we may not see."""
    try:
        api.get("/cluster/nextid", vmid=vmid)
    except ProxmoxError as error:
        if error.status == 400 and "already exists" in error.reason:
            return False
        raise
    return True


def _survey_usable_site(
    api: Proxmox, tenant: Tenant[ProxmoxSettings], to_write: bool
) -> tuple[Survey, privileges.Rights]:
    """Surveys the site, and raises if the login lacks a right or the cluster cannot take a change."""
    needs = rights.needs_of(api, tenant.site, [tenant])
    held = rights.read_rights(api, needs)
    if held.is_read_only and not to_write:
        needs = privileges.read_only_needs(needs)
    raise_for_failures(tenant.name, preflight.check_setup(held) or rights.gaps(api, held, needs))
    seen = survey(api, tenant.site, scan=not held.is_read_only)
    raise_for_failures(tenant.name, preflight.check_cluster(seen))
    return seen, held


def read_config(api: Proxmox, guest: Guest, *, pending: bool = False) -> VmConfig:
    """Reads a VM's config as it is or, with `pending`, as it will be after its next start.

    A container has no config that is ours, and so gets an empty one.
    """
    config = api.find(f"/nodes/{guest.host}/qemu/{guest.vmid}/config", current=int(not pending)) or {}
    memory = re.search(r"\d+", str(config.get("memory", 512)))
    return VmConfig(
        description=config.get("description", ""),
        cpu=config.get("cores", 1) * config.get("sockets", 1),
        memory=int(memory[0]) * MIB if memory else 0,
        disk=drive_size(config.get(BOOT_DISK, "")),
        options={key: str(value) for key, value in config.items()},
    )


def _with_local_volumes(api: Proxmox, snapshot: Snapshot) -> Snapshot:
    names, found = list(snapshot.ledger.storages if snapshot.ledger else ()), {}
    for host in (each for each in snapshot.hosts if each.online):
        local = (
            name for name in names if (each := host.storages.get(name)) and each.available and not each.shared
        )
        if rows := [row for name in local for row in api.get(f"/nodes/{host.name}/storage/{name}/content")]:
            found[host.name] = tuple(sorted(row["volid"] for row in rows))
    configs = snapshot.configs.values()
    attached = {volume for config in configs for name in names for volume in config.volumes_on(name)}
    detached = frozenset(host for host, volumes in found.items() if {*volumes} - attached)
    return replace(snapshot, local_volumes=found, hosts_with_detached_volumes=detached)


def _held_devices(api: Proxmox, snapshot: Snapshot) -> dict[int, tuple[str, ...]]:
    """Reads the PCI mappings of the other tenants' VMs, on the hosts that have any."""
    hosts = {host.name for host in snapshot.hosts if host.online and host.devices}
    vmids = {
        vmid for each in snapshot.ledgers.values() for vmid in each.vmids.values()
    } - snapshot.configs.keys()
    guests = [guest for guest in snapshot.guests.values() if guest.vmid in vmids and guest.host in hosts]
    configs = in_parallel(lambda guest: read_config(api, guest), guests)
    return {guest.vmid: devices_in(config) for guest, config in zip(guests, configs, strict=True)}


def vm_volumes(
    api: Proxmox, site: ProxmoxSettings, seen: Survey, tenants: Sequence[Tenant[ProxmoxSettings]]
) -> Listings:
    """Lists the storages that these tenants' VMs have disks on. A shared one is listed on one host."""
    has_data_disks = any(pool.disks for tenant in tenants for pool in tenant.pools.values())
    asked: dict[tuple[str, str], str] = {}
    for host in (each for each in seen.hosts if each.online):
        names = {site.boot_storage(host.name, tenant.name) for tenant in tenants}
        for name in sorted(names.union(site.data_disks if has_data_disks else ())):
            if (storage := host.storages.get(name)) and storage.available:
                asked.setdefault((name, "" if storage.shared else host.name), host.name)
    places = [(name, host) for (name, _), host in asked.items()]
    listed = in_parallel(lambda place: api.get(f"/nodes/{place[1]}/storage/{place[0]}/content"), places)
    return dict(zip(places, listed, strict=True))


def _foreign_disks(volumes: Listings, snapshot: Snapshot) -> dict[tuple[str, str], int]:
    """Returns, by storage and host, the bytes that belong to no tenant's VM."""
    ours = {vmid for each in snapshot.ledgers.values() for vmid in each.vmids.values()}
    return {
        place: sum(row.get("size", 0) for row in rows if int(row.get("vmid", 0)) not in ours)
        for place, rows in volumes.items()
    }


def with_owners(volumes: Listings) -> list[Orphan]:
    return [
        Orphan(row["volid"], host, int(row.get("vmid", 0)))
        for (_, host), rows in volumes.items()
        for row in rows
    ]


def _addresses_in_use(
    tenant: Tenant[ProxmoxSettings], layout: Layout, snapshot: Snapshot
) -> Iterator[IPv4Address]:
    """Yields the tenant's unused addresses at which a Talos or Kubernetes API answers already."""
    slots = sorted(vmid - layout.first_vmid for vmid in snapshot.free_vmids)
    targets = [(layout.address(slot), TALOS_PORT) for slot in slots if 0 < slot < min(layout.size, 999)]
    targets += [] if snapshot.ledger or tenant.is_hosted else [(layout.vip, API_PORT)]
    for (address, _), is_open in zip(targets, in_parallel(_accepts_connections, targets, 64), strict=True):
        if is_open:
            yield address


def _accepts_connections(target: tuple[IPv4Address, int]) -> bool:
    with suppress(OSError), socket.create_connection((str(target[0]), target[1]), _PROBE_SECONDS):
        return True
    return False
