"""Finds the parts of a patch that Talos or Kubernetes would accept, and then not act on."""

import re
from collections.abc import Iterator
from typing import Any

from tenantry.fleet.checks.written_patches import WrittenPatch, written_patches
from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.plan.machine_config import has_api_path
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE, Nodes
from tenantry.fleet.schema.values import VARIABLE_REFERENCE
from tenantry.fleet.tenant import Tenant

_NEVER_USED = {
    "machine.install.extraKernelArgs": "Talos takes these from its image; use a pool's `kernelArgs`",
    "machine.install.extensions": "Talos takes extensions from its image; use `extensions`",
    "machine.install.bootloader": "Talos ignores this; remove it",
    "cluster.allowSchedulingOnMasters": "Talos ignores this here; use `controlPlane.schedulable`",
}
_FOR_AN_INSTALL = tuple(f"machine.install.{key}" for key in ("disk", "diskSelector", "wipe"))
_FOR_THE_CONTROL_PLANE = (
    *("cluster.apiServer", "cluster.controllerManager", "cluster.scheduler", "cluster.proxy"),
    *("cluster.coreDNS", "cluster.inlineManifests", "cluster.extraManifests", "cluster.extraManifestHeaders"),
    *("cluster.adminKubeconfig", "cluster.allowSchedulingOnControlPlanes", "machine.controlPlane"),
)
_VOLUME_KINDS = ("UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig")
# These hold scripts and manifests, in which something on the node or in the cluster may expand a variable.
_PASSED_ON = (("machine", "files"), ("machine", "pods"), ("cluster", "inlineManifests"), ("configFiles",))


def ignored_parts(tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    for path, message in _NEVER_USED.items():
        if patch.at(path):
            yield patch.finding(path, message)
    yield from _by_role(patch)
    yield from _by_settings(tenant, patch)
    yield from _missing_disks(tenant, patch)
    yield from _mirror_paths(patch)
    for location, name in _variables_in(patch.content, ()):
        message = f"nothing expands ${{{name}}}, so the node gets this very text; for a secret, "
        yield patch.finding(location, message + "make the whole value {$secret: NAME}")


def _by_role(patch: WrittenPatch) -> Iterator[Finding]:
    if CONTROL_PLANE not in patch.pools:
        for path in filter(patch.at, _FOR_THE_CONTROL_PLANE):
            yield patch.finding(path, "a worker ignores this; move it to `controlPlane.patches`")
    if patch.pools.keys() - {CONTROL_PLANE} and patch.at("machine.nodeTaints"):
        yield patch.finding(
            "machine.nodeTaints", "Kubernetes lets no worker change its own taints; use the pool's `taints`"
        )
    if not patch.is_a_default and all(pool.addresses is None for pool in patch.pools.values()):
        for path in filter(patch.at, _FOR_AN_INSTALL):
            yield patch.finding(path, "a VM boots an installed image, so Talos ignores this; remove it")


def _by_settings(tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    settings = tenant.settings
    tunes_kube_proxy = patch.at("cluster.proxy") and patch.at("cluster.proxy.disabled") is None
    if settings.cni == "cilium" and tunes_kube_proxy and not patch.is_a_default:
        yield patch.finding("cluster.proxy", "Cilium replaces kube-proxy; use `cilium.values`")
    for registry in settings.registry_mirrors:
        if patch.at(place := ("machine", "registries", "mirrors", registry)):
            yield patch.finding(place, "Talos uses this registry's `registryMirrors` instead; keep one")
    for registry in settings.registries:
        if patch.at(login := ("machine", "registries", "config", registry, "auth")):
            yield patch.finding(login, "Talos uses this registry's login in `registries` instead; keep one")


def _missing_disks(tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    # A device that is passed through may be a disk.
    pools = {name: pool for name, pool in patch.pools.items() if pool.addresses is None and not pool.pci}
    if pools and patch.at("machine.disks"):
        yield patch.finding("machine.disks", "a VM gets further disks only from its pool's `disks`; use that")
    selector = patch.at("provisioning.diskSelector.match")
    if patch.kind not in _VOLUME_KINDS or not isinstance(selector, str):
        return
    wants_another_disk = re.search(r"!\s*system_disk", selector)
    for name, pool in pools.items():
        if _has_disk(pool, patch.at("name")):
            problem = "Tenantry picks the disk of this volume; remove `provisioning`"
        elif wants_another_disk:
            problem = (
                f"pool {name} has no spare disk, so this waits, or takes a new persistent volume; "
                "give the pool `disks: [{name: NAME, size: SIZE}]`, which is mounted at /var/mnt/NAME"
            )
        elif not _leaves_room_on_the_system_disk(tenant, name):
            problem = (
                f"EPHEMERAL fills the system disk in pool {name}, and leaves no room; give the pool "
                "`disks`, or limit EPHEMERAL by a VolumeConfig before its nodes are made"
            )
        else:
            continue
        yield patch.finding("provisioning.diskSelector", problem)
        return


def _has_disk(pool: Nodes, name: object) -> bool:
    return any(disk.name == name for disk in pool.disks)


def _leaves_room_on_the_system_disk(tenant: Tenant[Any], pool: str) -> bool:
    return any(
        (each.kind, each.at("name")) == ("VolumeConfig", "EPHEMERAL") and each.at("provisioning")
        for each in written_patches(tenant)
        if pool in each.pools
    )


def _mirror_paths(patch: WrittenPatch) -> Iterator[Finding]:
    endpoints = patch.at("endpoints") if patch.kind == "RegistryMirrorConfig" else None
    for index, endpoint in enumerate(endpoints if isinstance(endpoints, list) else ()):
        match endpoint:
            case {"url": str(url)} if has_api_path(url) and "overridePath" not in endpoint:
                message = "Talos adds another /v2 to this URL; add `overridePath: true` beside it"
                yield patch.finding(("endpoints", index, "url"), message)


def _variables_in(value: object, at: Location) -> Iterator[tuple[Location, str]]:
    if at in _PASSED_ON:
        return
    if isinstance(value, str) and (found := re.search(VARIABLE_REFERENCE, value)):
        yield at, found[1][:80]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _variables_in(item, (*at, key))
