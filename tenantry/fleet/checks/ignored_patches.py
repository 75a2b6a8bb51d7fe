"""Finds the parts of a patch that Talos or Kubernetes would accept, and then not act on."""

import re
from collections.abc import Iterator
from typing import Any

from tenantry.fleet.checks.written_patches import WrittenPatch, written_patches
from tenantry.fleet.findings import Finding
from tenantry.fleet.plan.machine_config import has_api_path, logins_by_host, value_at
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE
from tenantry.fleet.tenant import Tenant, cached_per_tenant

_AT_REGISTRATION = "a node that has joined ignores this; use the pool's"
_INSTEAD = {
    "machine.install.extensions": "Talos takes extensions from its image; use `extensions`",
    "machine.install.bootloader": "Talos ignores this; remove it",
    "machine.kubelet.extraArgs.node-labels": f"{_AT_REGISTRATION} `labels`",
    "machine.kubelet.extraArgs.register-with-taints": f"{_AT_REGISTRATION} `taints`",
    "machine.kubelet.extraConfig.registerWithTaints": f"{_AT_REGISTRATION} `taints`",
    "machine.kubelet.extraConfig.staticPodURL": "Talos overwrites this; use `machine.pods`",
    "machine.kubelet.extraConfig.containerRuntimeEndpoint": "Talos overwrites this; remove it",
    "cluster.allowSchedulingOnMasters": "Talos ignores this here; use `controlPlane.schedulable`",
}
_ALWAYS_ON = ("machine.features.rbac", "machine.features.apidCheckExtKeyUsage")
# talosctl fills these in, and merging an empty value into them changes nothing.
_GENERATED = (
    *("cluster.apiServer.admissionControl", "cluster.apiServer.auditPolicy", "cluster.discovery"),
    *("machine.features.hostDNS", "machine.features.kubePrism"),
)
_FOR_AN_INSTALL = tuple(f"machine.install.{key}" for key in ("disk", "diskSelector", "wipe"))
_FOR_THE_CONTROL_PLANE = (
    *("cluster.apiServer", "cluster.controllerManager", "cluster.scheduler", "cluster.proxy"),
    *("cluster.coreDNS", "cluster.inlineManifests", "cluster.extraManifests", "cluster.extraManifestHeaders"),
    *("cluster.adminKubeconfig", "cluster.allowSchedulingOnControlPlanes", "machine.controlPlane"),
)
_IMAGE_COMMAND_LINE = "machine.install.grubUseUKICmdline"
_NODE_SUBNETS = "machine.kubelet.nodeIP.validSubnets"
_MIRRORS = ("machine", "registries", "mirrors")


def ignored_parts(tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    yield from _on_any_node(patch)
    yield from _by_role(tenant, patch)
    yield from _by_settings(tenant, patch)
    yield from _kernel_arguments(tenant, patch)
    yield from _mirror_paths(patch)


def _on_any_node(patch: WrittenPatch) -> Iterator[Finding]:
    for path, message in _INSTEAD.items():
        if patch.at(path) not in (None, []):
            yield patch.finding(path, message)
    for path in _ALWAYS_ON:
        if patch.at(path) is False:
            yield patch.finding(path, "this is always on, and Talos ignores the field; remove it")
    for path in _GENERATED:
        parent, _, key = path.rpartition(".")
        if isinstance(fields := patch.at(parent), dict) and fields.get(key, True) in (None, [], {}):
            yield patch.finding(path, "an empty value removes nothing; write {$patch: delete} in its place")
    if any(isinstance(each, str) and re.match(r"\d+\.", each) for each in patch.items_at(_NODE_SUBNETS)):
        yield patch.finding(_NODE_SUBNETS, "the kubelet uses the node's own address first; remove this")


def _by_role(tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    # A hosted tenant's patches have been refused, unless its servers take them.
    if CONTROL_PLANE not in patch.pools and not tenant.is_hosted:
        for path in filter(patch.at, _FOR_THE_CONTROL_PLANE):
            yield patch.finding(path, "a worker ignores this; move it to `controlPlane.patches`")
        if patch.kind == "Layer2VIPConfig":
            message = "only a control-plane node can hold a VIP; for a Service, use `loadBalancer: true`"
            yield patch.finding("kind", message)
    if patch.pools.keys() - {CONTROL_PLANE} and patch.at("machine.nodeTaints"):
        yield patch.finding(
            "machine.nodeTaints", "Kubernetes lets no worker change its own taints; use the pool's `taints`"
        )
    if not patch.is_a_default and all(pool.addresses is None for pool in patch.pools.values()):
        for path in filter(patch.at, _FOR_AN_INSTALL):
            yield patch.finding(path, "a VM boots an installed image, so Talos ignores this; remove it")


def _by_settings(tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    settings, proxy = tenant.settings, patch.at("cluster.proxy")
    tunes_kube_proxy = (
        isinstance(proxy, dict) and proxy.keys() - {"disabled"} and proxy.get("disabled") is not False
    )
    if settings.cni == "cilium" and tunes_kube_proxy and not patch.is_a_default:
        yield patch.finding("cluster.proxy", "Cilium replaces kube-proxy; use `cilium.values`")
    for registry in settings.registry_mirrors:
        if patch.at(place := (*_MIRRORS, registry)):
            yield patch.finding(place, "Talos uses this registry's `registryMirrors` instead; keep one")
    for registry in dict.fromkeys([*settings.registries, *logins_by_host(settings)]):
        if patch.at(login := ("machine", "registries", "config", registry, "auth")):
            yield patch.finding(login, "Talos uses this registry's login in `registries` instead; keep one")


def _kernel_arguments(tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    path = "machine.install.extraKernelArgs"
    if patch.at(path) and patch.pools.keys() - _pools_installed_with_own_command_line(tenant):
        yield patch.finding(path, "Talos takes these from its image; use a pool's `kernelArgs`")
    if _drops_image_command_line(patch):
        for name, pool in patch.pools.items():
            if pool.kernel_args and pool.bios != "ovmf":
                message = f"with this, GRUB boots without the `kernelArgs` of pool {name}; remove it"
                yield patch.finding(_IMAGE_COMMAND_LINE, message)
                return


def _drops_image_command_line(patch: WrittenPatch) -> bool:
    return value_at(patch.content, _IMAGE_COMMAND_LINE) in (False, {"$patch": "delete"})


@cached_per_tenant
def _pools_installed_with_own_command_line(tenant: Tenant[Any]) -> set[str]:
    """Returns the pools in which Talos's installer gives GRUB `extraKernelArgs`, as it did before 1.12."""
    patches = filter(_drops_image_command_line, written_patches(tenant))
    return {name for patch in patches for name in patch.pools} & tenant.static_pools.keys()


def _mirror_paths(patch: WrittenPatch) -> Iterator[Finding]:
    def lacks_override(url: object, settings: object) -> bool:
        return isinstance(url, str) and has_api_path(url) and value_at(settings, "overridePath") is None

    problem = "Talos adds another /v2 to this URL; add `overridePath: true` beside"
    for index, endpoint in enumerate(patch.items_at("endpoints")):
        if patch.kind == "RegistryMirrorConfig" and lacks_override(value_at(endpoint, "url"), endpoint):
            yield patch.finding(("endpoints", index, "url"), f"{problem} it")
    for registry, mirror in mirrors.items() if isinstance(mirrors := patch.at(_MIRRORS), dict) else ():
        place = (*_MIRRORS, registry, "endpoints")
        if any(lacks_override(url, mirror) for url in patch.items_at(place)):
            yield patch.finding(place, f"{problem} `endpoints`")
