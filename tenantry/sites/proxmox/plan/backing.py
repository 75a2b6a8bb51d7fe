"""The store behind a tenant's storage: whose it is, whether it exists, and whether it has a cap."""

import shlex
from collections.abc import Collection, Iterator, Mapping

from tenantry.fleet.findings import Finding, failed, unverified, warning
from tenantry.fleet.schema.values import format_size
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.snapshot import Host, Survey
from tenantry.sites.proxmox.volume_settings import Volumes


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


def check_existence(
    tenant: str, settings: Volumes, survey: Survey, hosts: Collection[Host], in_use: Collection[str]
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
    if is_unlisted[definition["type"]] and access.storage_id(tenant) not in survey.storages:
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
    tenant: str, settings: Volumes, survey: Survey, hosts: Collection[Host]
) -> Iterator[Finding]:
    """Warns about a store that is host-local or has no size cap, unless that is acknowledged."""
    definition = settings.definition(tenant)
    if is_host_local(definition) and len(survey.hosts) > 1 and "host-local" not in settings.acknowledged:
        yield warning(
            "backing-host-local",
            f"{backing_of(definition)} is host-local: a volume is out of reach while its host is down. "
            "If that is as meant, add `acknowledged: [host-local]` to `volumes`",
        )
    if "uncapped" not in settings.acknowledged:
        yield from _check_cap(tenant, definition, settings.size, [host for host in hosts if host.online])


def _check_cap(tenant: str, definition: Mapping[str, str], size: int, hosts: list[Host]) -> Iterator[Finding]:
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
    elif not all(_is_a_file_system(host, access.storage_id(tenant)) for host in hosts):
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
