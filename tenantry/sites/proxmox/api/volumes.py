"""Defines a tenant's storage, and lists the volumes behind it. Removing a definition removes no data."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row, escape, in_parallel, login_for
from tenantry.sites.proxmox.api.survey import storage_definitions
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.backing import backing_of, stores_of, stores_offered
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.proxmox.volume_settings import DEFAULT_CLASS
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


@dataclass(frozen=True)
class Scan:
    """Sorts the hosts by whether they have a ZFS dataset. For another type, every host counts as `having`."""

    having: set[str]
    lacking: set[str]
    # They are down, or failed to list their datasets.
    unknown: set[str]

    @property
    def hosts(self) -> set[str]:
        return self.having | self.lacking | self.unknown


def is_zfs(definition: Mapping[str, str]) -> bool:
    return definition["type"] == "zfspool"


def scan_hosts(api: Proxmox, definition: Mapping[str, str]) -> Scan:
    statuses = {node["node"]: node["status"] for node in api.get("/nodes")}
    if not is_zfs(definition):
        return Scan({*statuses}, set(), set())
    online = [host for host, status in statuses.items() if status == "online"]
    answers = in_parallel(lambda host: _has_dataset(api, host, definition["pool"]), online)
    known = {host: has for host, has in zip(online, answers, strict=True) if has is not None}
    having = {host for host, has in known.items() if has}
    return Scan(having, known.keys() - having, statuses.keys() - known.keys())


def _has_dataset(api: Proxmox, host: str, dataset: str) -> bool | None:
    """Returns None if the host cannot say."""
    try:
        return any(row["pool"] == dataset for row in api.get(f"/nodes/{host}/scan/zfs"))
    except ProxmoxError as error:
        if error.status < 500:
            raise
        # A host without the `zfs` program fails every scan, and has no dataset.
        return False if re.search(r"exec of zfs .*No such file", error.reason) else None


def define(api: Proxmox, storage: str, definition: Mapping[str, str], scan: Scan) -> None:
    """Defines the storage. One of this name over the same backing store is ours, from an earlier try.

    A host fails to define a ZFS storage whose pool it lacks, and would keep trying to import that pool.
    """
    nodes = {"nodes": ",".join(sorted(scan.having))} if is_zfs(definition) else {}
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


def withdrawn_volumes(
    api: Proxmox, tenant: Tenant[ProxmoxSettings], ledger: Ledger | None
) -> dict[str, tuple[str, ...] | None]:
    """Lists the volumes of each storage that the ledger has and the files no longer give.

    None stands for one that shows none, but could not be listed on every host that has it.
    """
    wanted = {access.storage_id(tenant.name, name) for name in stores_of(tenant)}
    listed: dict[str, tuple[str, ...] | None] = {}
    for storage in ledger.storages.keys() - wanted if ledger and tenant.has_csi else ():
        if (live := api.find(f"/storage/{storage}")) is None:
            listed[storage] = ()
            continue
        found = contents(api, storage)
        hosts = enabled_hosts(live) or {node["node"] for node in api.get("/nodes")}
        is_complete = found.is_shared or hosts <= {*found.hosts_with_backing}
        listed[storage] = tuple(map(str, found.volumes)) if found.volumes or is_complete else None
    return listed


def unwanted_storages(api: Proxmox, tenant: str, wanted: Collection[str]) -> list[str]:
    """Lists the empty storages of classes that the tenant no longer has, but that its driver may still use.

    A state that was rebuilt after the class had left the files does not know them.
    """
    user = access.identity(tenant, "csi").user
    held = {row["path"].removeprefix("/storage/") for row in api.get("/access/acl") if row["ugid"] == user}
    classes = {each for each in held if access.is_storage_of(tenant, each)} - {access.storage_id(tenant)}
    return [each for each in sorted(classes - {*wanted}) if not contents(api, each).volumes]


def kept_volumes(tenant: Tenant[ProxmoxSettings], last: SiteRecord | None, *, delete: bool) -> list[str]:
    """Lists the volumes that a destroyed tenant left in all its backing stores, and deletes them if asked."""
    offered = {
        name: each.definition(tenant.name) for name, each in stores_offered(tenant.site, tenant.name).items()
    }
    default = (last.volumes if last else None) or offered.get(DEFAULT_CLASS)
    classes = last.volume_classes if last else offered
    definitions = {**({DEFAULT_CLASS: default} if default else {}), **classes}
    if not definitions:
        return []
    api = Proxmox(login_for(tenant.site))
    if api.find("/pools", poolid=access.pool_id(tenant.name)) is not None:
        raise TenantryError(f"Tenant {tenant.name} still exists, so its volumes were left alone.")
    kept, problems = [], []
    for name, definition in definitions.items():
        # One store that cannot be dealt with keeps no other from it.
        try:
            kept += _kept_in(
                api, tenant.name, access.storage_id(tenant.name, name), definition, delete=delete
            )
        except TenantryError as error:
            problems.append(error)
    if problems:
        raise problems[0] if len(problems) == 1 else TenantryError("\n".join(map(str, problems)))
    return kept


def _kept_in(
    api: Proxmox, tenant: str, storage: str, definition: Mapping[str, str], *, delete: bool
) -> list[str]:
    """Proxmox lists volumes only through a definition, so the tenant's is put back for a moment."""
    backing = backing_of(definition)
    for name, other in storage_definitions(api).items():
        if name != storage and backing_of(other) == backing:
            raise TenantryError(f"{backing} is now behind storage {name}, so its volumes were left alone.")
    if (scan := scan_hosts(api, definition)).having:
        define(api, storage, definition, scan)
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
    if unseen := sorted({*found.hosts_offline, *scan.unknown}):
        cause = "is offline or cannot list its ZFS datasets" if is_zfs(definition) else "is offline"
        raise TenantryError(
            f"{', '.join(unseen)} may hold more volumes of {tenant}, but {cause}. "
            "Run this command again when it is back."
        )
    return [f"{volume}, in {backing}" for volume in found.volumes]
