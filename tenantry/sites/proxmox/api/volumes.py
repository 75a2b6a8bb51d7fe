"""Defines a tenant's storage, and lists the volumes behind it. Removing a definition removes no data."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row, escape, in_parallel, login_for
from tenantry.sites.proxmox.api.snapshots import find_pool
from tenantry.sites.proxmox.api.survey import datasets_on, storage_definitions
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.backing import backing_of
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.reports import SiteRecord


@dataclass(frozen=True)
class Volume:
    id: str
    host: str
    size: int

    def __str__(self) -> str:
        return f"{self.id.partition(':')[2]} ({format_size(self.size)}) on {self.host}"


@dataclass
class Contents:
    """Holds a storage's volumes, and which hosts could show them."""

    volumes: list[Volume]
    hosts_with_backing: list[str]
    hosts_offline: list[str]
    is_shared: bool = False


def hosts_for(api: Proxmox, definition: Mapping[str, str]) -> list[str] | None:
    """Returns the hosts that are up and have the ZFS dataset. None means any host, as for other types.

    A host fails to define a ZFS storage whose pool it lacks, and would keep trying to import that pool.
    """
    if definition["type"] != "zfspool":
        return None
    online = sorted(node["node"] for node in api.get("/nodes") if node["status"] == "online")
    datasets = in_parallel(lambda host: datasets_on(api, host) or {}, online)
    return [host for host, found in zip(online, datasets, strict=True) if definition["pool"] in found]


def define(api: Proxmox, storage: str, definition: Mapping[str, str], hosts: Collection[str] | None) -> None:
    """Defines the storage. One of this name over the same backing store is ours, from an earlier try."""
    nodes = {"nodes": ",".join(hosts)} if hosts else {}
    try:
        api.post("/storage", storage=storage, content="images", **definition, **nodes)
    except ProxmoxError as error:
        if "already defined" not in error.reason:
            raise
    live = api.find(f"/storage/{storage}")
    if live is None:
        raise TenantryError(f"Proxmox accepted storage {storage}, but does not show it.")
    if backing_of(live) != backing_of(definition):
        raise TenantryError(
            f"Storage {storage} exists, but not over {backing_of(definition)}; remove or rename it."
        )


def host_names(api: Proxmox) -> list[str]:
    return sorted(node["node"] for node in api.get("/nodes"))


def enabled_hosts(definition: Row) -> set[str]:
    """Returns the hosts in a live definition's `nodes`. If it has none, the storage is on every host."""
    return {*filter(None, definition.get("nodes", "").split(","))}


def enable_on(api: Proxmox, storage: str, hosts: Collection[str]) -> None:
    """Enables the storage on these hosts alone or, given none, on every host."""
    path = f"/storage/{storage}"
    if enabled_hosts(api.get(path)) != {*hosts}:
        api.put(path, **({"nodes": ",".join(sorted(hosts))} if hosts else {"delete": "nodes"}))


def contents(api: Proxmox, storage: str) -> Contents:
    """Lists the storage's volumes on every host that is up. Shared ones are listed once."""
    found = Contents([], [], [])
    for node in sorted(api.get("/nodes"), key=lambda node: node["node"]):
        host = node["node"]
        if node["status"] != "online":
            found.hosts_offline.append(host)
            continue
        status: Row = next(iter(api.get(f"/nodes/{host}/storage", storage=storage)), {})
        if not status.get("active"):
            continue
        if not found.is_shared:
            found.is_shared = bool(status.get("shared"))
            rows = api.get(f"/nodes/{host}/storage/{storage}/content")
            found.volumes.extend(Volume(row["volid"], host, row["size"]) for row in rows)
        found.hosts_with_backing.append(host)
    return found


def kept_volumes(tenant: Tenant[ProxmoxSettings], last: SiteRecord | None, *, delete: bool) -> list[str]:
    """Lists the volumes that a destroyed tenant left, and deletes them if asked.

    Proxmox lists volumes only through a definition, so the tenant's is put back for a moment.
    """
    definition = (last.volumes if last else None) or tenant.site.volumes_for(tenant.name)
    storage = access.storage_id(tenant.name)
    if definition is None:
        return []
    api = Proxmox(login_for(tenant.site))
    if find_pool(api, access.pool_id(tenant.name)):
        raise TenantryError(f"Tenant {tenant.name} still exists, so its volumes were left alone.")
    backing = backing_of(definition)
    for name, other in storage_definitions(api).items():
        if name != storage and backing_of(other) == backing:
            raise TenantryError(f"{backing} is now behind storage {name}, so its volumes were left alone.")
    if (hosts := hosts_for(api, definition)) != []:
        define(api, storage, definition, hosts)
    try:
        found = contents(api, storage)
        others = [str(volume) for volume in found.volumes if not re.search(r"vm-\d+-pvc-", volume.id)]
        if delete and others:
            raise TenantryError(
                bullet_list(f"{backing} holds more than CSI volumes, so none was deleted.", others)
            )
        if delete:
            for volume in found.volumes:
                task = api.remove(f"/nodes/{volume.host}/storage/{storage}/content/{escape(volume.id)}")
                api.wait_for_task(task, f"delete volume {volume}")
    finally:
        api.remove(f"/storage/{storage}")
    if found.hosts_offline:
        raise TenantryError(
            f"{', '.join(found.hosts_offline)} may hold more volumes of {tenant.name}, but is offline. "
            "Run this command again when it is back."
        )
    return [f"{volume}, in {backing}" for volume in found.volumes]
