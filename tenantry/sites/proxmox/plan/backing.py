"""The stores behind a tenant's storages: whose each is, whether it exists, and whether it has a cap."""

import shlex
from collections.abc import Collection, Iterator, Mapping

from tenantry.fleet.findings import Finding, failed, unverified, warning
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.plan.snapshot import Host, Snapshot, Survey
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tenantry.sites.proxmox.volume_settings import DEFAULT_CLASS, Volumes

_MOST_SHOWN = 3


def stores_offered(site: ProxmoxSettings, tenant: str) -> dict[str, Volumes]:
    """Returns the backing stores that fleet.yaml gives a tenant, by the name of their StorageClass."""
    default, granted = site.volume_settings(tenant), site.grant(tenant).volume_classes
    classes = dict(sorted((site.volume_classes if granted is None else granted).items()))
    return {DEFAULT_CLASS: default, **classes} if default else classes


def stores_of(tenant: Tenant[ProxmoxSettings]) -> dict[str, Volumes]:
    """Returns the same, or nothing for a tenant without the CSI driver."""
    return stores_offered(tenant.site, tenant.name) if tenant.has_csi else {}


def next_classes(tenant: Tenant[ProxmoxSettings], before: Ledger | None) -> dict[str, dict[str, str]]:
    """Returns the next ledger's `volume_classes`. Turning CSI off keeps them: they may hold volumes."""
    if not tenant.has_csi:
        return before.volume_classes if before else {}
    stores = stores_of(tenant).items()
    return {name: each.definition(tenant.name) for name, each in stores if name != DEFAULT_CLASS}


def owned_storages(before: Ledger | None, after: Ledger) -> frozenset[str]:
    """Returns the storages that the site's ledger has already, which makes their volumes this tenant's."""
    recorded = before.storages if before else {}
    return frozenset(name for name, definition in after.storages.items() if recorded.get(name) == definition)


def backing_of(definition: Mapping[str, str]) -> str | None:
    """Names the store behind a storage definition.

    Definitions that list the same volumes get the same name. ACLs attach to the storage id, so two ids over
    one store would leak volumes.
    """
    kind = definition.get("type")
    if kind == "zfspool":
        return f"ZFS dataset {definition.get('pool')}"
    if kind == "rbd":
        return f"RBD pool {definition.get('pool', 'rbd')}/{definition.get('namespace', '')}".rstrip("/")
    if path := definition.get("path"):
        return f"directory {path.rstrip('/')}"
    return None


def is_host_local(definition: Mapping[str, str]) -> bool:
    return definition["type"] != "rbd" and "shared" not in definition


def lacks_dataset(host: Host, definition: Mapping[str, str]) -> bool:
    is_known = definition["type"] == "zfspool" and host.datasets is not None
    return is_known and definition["pool"] not in (host.datasets or ())


def commands_to_make(definition: Mapping[str, str], size: int) -> tuple[str, ...]:
    """Returns the commands that create the store. A directory needs none, because Proxmox creates it."""
    pool = definition.get("pool", "")
    if definition["type"] == "zfspool":
        return (shlex.join(["zfs", "create", "-p", "-o", f"quota={_zfs_size(size)}", pool]),)
    if "namespace" in definition:
        return (shlex.join(["rbd", "namespace", "create", f"{pool}/{definition['namespace']}"]),)
    if definition["type"] == "rbd":
        quota = ["ceph", "osd", "pool", "set-quota", pool, "max_bytes", str(size)]
        return shlex.join(["pveceph", "pool", "create", pool]), shlex.join(quota)
    return ()


def check(tenant: Tenant[ProxmoxSettings], ledger: Ledger, snapshot: Snapshot) -> Iterator[Finding]:
    """Checks each of the tenant's backing stores, and what the next ledger changes about them."""
    in_use = {snapshot.guests[vmid].host for vmid in snapshot.configs}
    hosts = [host for host in snapshot.hosts if tenant.site.takes_vms(host.name) or host.name in in_use]
    for name, settings in stores_of(tenant).items():
        yield from check_existence(tenant.name, settings, snapshot, hosts, in_use, name)
        yield from check_limitations(tenant.name, settings, snapshot, hosts, name)
    if snapshot.ledger and not snapshot.ledger.never_bootstrapped:
        yield from _check_changes(snapshot.ledger, ledger, snapshot)


def _check_changes(before: Ledger, after: Ledger, snapshot: Snapshot) -> Iterator[Finding]:
    for name in sorted(before.volume_classes.keys() & after.volume_classes.keys()):
        old, new = backing_of(before.volume_classes[name]), backing_of(after.volume_classes[name])
        if old != new:
            yield failed(
                "cannot-change",
                f"volume class {name} cannot change from {old} to {new}: its volumes would be left behind. "
                "Put it back, and add the new store as a class of another name",
            )
    for storage in sorted(before.storages.keys() - after.storages.keys()):
        name, seen = storage.partition(".")[2] or DEFAULT_CLASS, snapshot.withdrawn_volumes.get(storage)
        # A read-only token is shown no volume on a storage, but does see those that a VM has.
        attached = sorted(each for config in snapshot.configs.values() for each in config.volumes_on(storage))
        problem = f"volume class {name} cannot be taken away"
        if volumes := seen or attached:
            listed = ", ".join(volumes[:_MOST_SHOWN]) + (" and more" if len(volumes) > _MOST_SHOWN else "")
            yield failed(
                "cannot-change",
                f"{problem}, since it holds {listed}; put it back until their PersistentVolumes are deleted",
            )
        elif seen is None:
            cause = f"a host that may hold its volumes is offline, or storage {storage} is not active there"
            yield failed("host-offline", f"{problem} while {cause}")


def check_existence(
    tenant: str,
    settings: Volumes,
    survey: Survey,
    hosts: Collection[Host],
    in_use: Collection[str],
    volume_class: str = DEFAULT_CLASS,
) -> Iterator[Finding]:
    """Reports a backing store that does not exist.

    `hosts` may get VMs, and those `in_use` have some. A host without the dataset only gets a warning if new
    VMs can avoid it.
    """
    definition = settings.definition(tenant)
    commands, online = commands_to_make(definition, settings.size), [host for host in hosts if host.online]
    lacking = [host.name for host in online if lacks_dataset(host, definition)]
    if lacking:
        report = failed if len(lacking) == len(online) or {*lacking} & {*in_use} else warning
        problem = f"{backing_of(definition)} does not exist on {', '.join(lacking)}"
        yield report("backing-missing", f"{problem}. As root there, run:", *commands)
    pools = survey.ceph_pools
    is_unlisted = {
        "zfspool": any(host.datasets is None for host in online),
        "rbd": pools is None,
        "dir": False,
    }
    if is_unlisted[definition["type"]] and access.storage_id(tenant, volume_class) not in survey.storages:
        problem = f"whether {backing_of(definition)} exists: the datasets or pools could not be listed"
        yield unverified(
            "backing-missing", f"{problem}. A read-only token may not; or is ZFS or Ceph missing?"
        )
    if definition["type"] == "rbd" and pools is not None and definition["pool"] not in pools:
        if "namespace" in definition:
            commands = (shlex.join(["pveceph", "pool", "create", definition["pool"]]), *commands)
        problem = f"RBD pool {definition['pool']} does not exist"
        yield failed("backing-missing", f"{problem}. As root on a host, run:", *commands)


def check_limitations(
    tenant: str, settings: Volumes, survey: Survey, hosts: Collection[Host], volume_class: str = DEFAULT_CLASS
) -> Iterator[Finding]:
    """Warns about a store that is host-local or has no size cap, unless that is acknowledged."""
    definition = settings.definition(tenant)
    key = "volumes" if volume_class == DEFAULT_CLASS else f"volumeClasses.{volume_class}"
    if is_host_local(definition) and len(survey.hosts) > 1 and "host-local" not in settings.acknowledged:
        yield warning(
            "backing-host-local",
            f"{backing_of(definition)} is host-local: a volume is out of reach while its host is down. "
            f"If that is as meant, add `acknowledged: [host-local]` to `{key}`",
        )
    if "uncapped" not in settings.acknowledged:
        storage = access.storage_id(tenant, volume_class)
        yield from _check_cap(storage, definition, settings.size, [host for host in hosts if host.online])


def _check_cap(
    storage: str, definition: Mapping[str, str], size: int, hosts: list[Host]
) -> Iterator[Finding]:
    name, pool = backing_of(definition), definition.get("pool", "")
    if definition["type"] == "zfspool":
        if uncapped := [host.name for host in hosts if _can_fill_its_parent(host, pool)]:
            command = shlex.join(["zfs", "set", f"quota={_zfs_size(size)}", pool])
            problem = f"{name} is uncapped on {', '.join(uncapped)}: it can take all the free space"
            yield warning("backing-uncapped", f"{problem}. As root there, run:", command)
    elif "namespace" in definition:
        yield warning("backing-uncapped", f"{name} is uncapped: only a pool of its own can have a quota")
    elif definition["type"] == "rbd":
        yield unverified(
            "backing-uncapped", f"whether {name} is capped: see `ceph osd pool get-quota {pool}`"
        )
    elif not all(_is_a_file_system(host, storage) for host in hosts):
        yield warning(
            "backing-uncapped", f"{name} is uncapped, unless a file system of its own is mounted there"
        )


def _can_fill_its_parent(host: Host, dataset: str) -> bool:
    free, parent = host.datasets or {}, dataset.rpartition("/")[0]
    return dataset in free and parent in free and free[dataset] >= free[parent]


def _is_a_file_system(host: Host, storage: str) -> bool:
    """Says whether a directory storage has a file system of its own.

    Directories on one file system all report the same size.
    """
    own = host.storages.get(storage)
    sizes = [each.size for each in host.storages.values() if each.kind == "dir"]
    return own is not None and sizes.count(own.size) == 1


def _zfs_size(size: int) -> str:
    return format_size(size).removesuffix("i")
