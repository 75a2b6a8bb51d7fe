"""Finds a volume in a patch for which a VM has no disk, or no room."""

import re
from collections.abc import Iterator
from typing import Any

from tenantry.fleet.checks.written_patches import WrittenPatch, written_patches
from tenantry.fleet.findings import Finding
from tenantry.fleet.tenant import Tenant, cached_per_tenant

_VOLUME_KINDS = ("UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig")
_SELECTOR = "provisioning.diskSelector"
# The usual ways to select a disk that is not a VM's first.
_ANOTHER_DISK = re.compile(
    r"""!\s*system_disk|system_disk\s*==\s*false|==\s*["'](nvme|/dev/(nvme|[sv]d[b-z]))"""
)


def volumes_without_disks(tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    # A device that is passed through may be a disk.
    pools = [name for name, pool in patch.pools.items() if pool.addresses is None and not pool.pci]
    if pools and patch.at("machine.disks"):
        yield patch.finding("machine.disks", "a VM gets further disks only from its pool's `disks`; use that")
    if not (pools and isinstance(selector := patch.at(f"{_SELECTOR}.match"), str)):
        return
    wants_another_disk = bool(_ANOTHER_DISK.search(selector)) or patch.at("volumeType") == "disk"
    if _is_ephemeral(patch) and wants_another_disk:
        problem = (
            f"pool {pools[0]} has no disk for this, so a new node never ends its boot, or takes a disk of "
            "its `disks`; remove this, and raise the pool's `disk`"
        )
        yield patch.finding(_SELECTOR, problem)
    elif patch.kind in _VOLUME_KINDS:
        problems = (_problem_in(pool, tenant, patch, wants_another_disk) for pool in pools)
        if problem := next(filter(None, problems), ""):
            yield patch.finding(_SELECTOR, problem)


def _problem_in(pool: str, tenant: Tenant[Any], patch: WrittenPatch, wants_another_disk: bool) -> str | None:
    if patch.kind == "UserVolumeConfig" and patch.at("name") in [d.name for d in tenant.pools[pool].disks]:
        return "Tenantry picks the disk of this volume; remove `provisioning`"
    if wants_another_disk:
        return (
            f"pool {pool} has no spare disk, so this waits, or takes a new persistent volume; "
            "give the pool `disks: [{name: NAME, size: SIZE}]`, which is mounted at /var/mnt/NAME"
        )
    if pool not in _pools_that_limit_ephemeral(tenant):
        return (
            f"EPHEMERAL fills the system disk in pool {pool}, and leaves no room; give the pool "
            "`disks`, or give EPHEMERAL a `maxSize` in a VolumeConfig before its nodes are made"
        )
    return None


def _is_ephemeral(patch: WrittenPatch) -> bool:
    return (patch.kind, patch.at("name")) == ("VolumeConfig", "EPHEMERAL")


@cached_per_tenant
def _pools_that_limit_ephemeral(tenant: Tenant[Any]) -> set[str]:
    return {
        pool
        for patch in filter(_is_ephemeral, written_patches(tenant))
        if patch.at("provisioning.maxSize") or patch.at("provisioning.grow") is False
        for pool in patch.pools
    }
