"""Takes the one snapshot that a run is planned from. Nothing here writes."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from clients.sites import Record
from clients.sites.proxmox.api import Proxmox, ProxmoxError, login_for
from fleet.errors import TenantryError
from fleet.sites.proxmox import access, ledger
from fleet.sites.proxmox.allocation import vmids_to_ask_about
from fleet.sites.proxmox.layout import layout_for
from fleet.sites.proxmox.ownership import doubtful_vms
from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.sites.proxmox.snapshot import Host, HostStorage, Snapshot, Vm, VmConfig
from fleet.sites.proxmox.vms import BOOT_DISK
from fleet.tenant import Tenant
from fleet.values import MIB

_PARALLEL_REQUESTS = 6

Row = dict[str, Any]


def observe(tenant: Tenant[ProxmoxSettings]) -> Snapshot:
    api = Proxmox(login_for(tenant.site))
    pool = find_pool(api, access.pool_id(tenant.name))
    if pool is None and find_pool(api, access.PARENT_POOL) is None:
        raise TenantryError(
            f"Site {tenant.spec.site} has no pool {access.PARENT_POOL}. "
            "Have its admin run the commands that `tenantry site-setup` prints."
        )
    recorded = ledger.decode(pool.get("comment", ""), tenant.name) if pool else None
    rows: list[Row] = api.get("/cluster/resources")
    hosts = tuple(_host(row, rows) for row in rows if row["type"] == "node")
    online = {host.name for host in hosts if host.online}
    guests = {row["vmid"]: row for row in rows if row["type"] in ("qemu", "lxc")}
    asked = vmids_to_ask_about(tenant, layout_for(tenant.site, tenant.name, tenant.spec.id), recorded)
    hidden = sorted(asked - guests.keys())

    def vm(row: Row) -> Vm:
        readable = row.get("pool") == access.pool_id(tenant.name) and row["node"] in online
        config = _config(api, row) if readable else None
        return Vm(row["vmid"], row["node"], row.get("pool"), row.get("status", "unknown"), config)

    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as requests:
        vms = list(requests.map(vm, (guests[vmid] for vmid in asked & guests.keys())))
        free = list(requests.map(lambda vmid: is_free(api, vmid), hidden))
    return Snapshot(
        hosts=hosts,
        ledger=recorded,
        vms={vm.vmid: vm for vm in vms},
        free_vmids=frozenset(vmid for vmid, yes in zip(hidden, free, strict=True) if yes),
        storages=storage_definitions(api),
    )


def record(tenant: Tenant[ProxmoxSettings]) -> Record | None:
    snapshot = observe(tenant)
    if snapshot.ledger is None:
        return None
    return Record(snapshot.ledger.ca, snapshot.ledger.volumes, list(doubtful_vms(tenant.name, snapshot)))


def find_pool(api: Proxmox, pool: str) -> Row | None:
    found: list[Row] | None = api.find("/pools", poolid=pool)
    if found == []:
        raise TenantryError(f"Proxmox hides pool {pool}: the provisioner lacks Pool.Audit on /pool/{pool}.")
    return found[0] if found else None


def storage_definitions(api: Proxmox) -> dict[str, dict[str, str]]:
    return {row["storage"]: {key: str(value) for key, value in row.items()} for row in api.get("/storage")}


def _host(node: Row, rows: list[Row]) -> Host:
    storages = {
        row["storage"]: HostStorage(
            row.get("status") == "available",
            bool(row.get("shared")),
            frozenset(row.get("content", "").split(",")),
        )
        for row in rows
        if row["type"] == "storage" and row["node"] == node["node"]
    }
    free_memory = node["maxmem"] - node.get("mem", 0) if "maxmem" in node else None
    return Host(node["node"], node.get("status") == "online", free_memory, storages)


def _config(api: Proxmox, guest: Row) -> VmConfig:
    if guest["type"] != "qemu":
        return VmConfig("", 0, 0, 0)
    config = api.get(f"/nodes/{guest['node']}/qemu/{guest['vmid']}/config", current=1)
    memory = re.search(r"\d+", str(config.get("memory", 512)))
    size = re.search(r"size=([\d.]+)([KMGT]?)", config.get(BOOT_DISK, ""))
    return VmConfig(
        description=config.get("description", ""),
        cpu=config.get("cores", 1) * config.get("sockets", 1),
        memory=int(memory[0]) * MIB if memory else 0,
        disk=int(float(size[1]) * 1024 ** " KMGT".index(size[2] or " ")) if size else 0,
    )


def is_free(api: Proxmox, vmid: int) -> bool:
    """Unlike the lists, this also knows the guests that we may not see."""
    try:
        api.get("/cluster/nextid", vmid=vmid)
    except ProxmoxError as error:
        if error.status == 400 and "already exists" in error.reason:
            return False
        raise
    return True
