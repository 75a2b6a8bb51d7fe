"""Warns of settings that Talos accepts, and with which a node then does not work as its file says."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from tenantry.fleet.checks.add_ons import add_on_warnings
from tenantry.fleet.checks.hosting import hosted_tenant_warnings
from tenantry.fleet.checks.ignored_patches import ignored_parts
from tenantry.fleet.checks.patch_clashes import clashing_parts
from tenantry.fleet.checks.patched_text import misread_values
from tenantry.fleet.checks.patched_volumes import volumes_without_disks
from tenantry.fleet.checks.user_files import unwritable_files
from tenantry.fleet.checks.written_patches import WrittenPatch, written_patches
from tenantry.fleet.findings import MAX_PER_FILE, Finding, Severity
from tenantry.fleet.plan.machine_config import value_at
from tenantry.fleet.schema.tenant_file import GUEST_AGENT, location_of
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of

_API_SERVER = "cluster.apiServer"
_DELEGATION = ("authentication-kubeconfig", "authorization-kubeconfig")
# By where their `extraArgs` are. Given one of these, Talos stops rendering that program's settings.
_DENIED_FLAGS = {
    _API_SERVER: {
        *("authorization-config", "client-ca-file", "encryption-provider-config"),
        *("etcd-cafile", "etcd-certfile", "etcd-keyfile", "etcd-servers"),
        *("kubelet-client-certificate", "kubelet-client-key"),
        *("proxy-client-cert-file", "proxy-client-key-file", "requestheader-client-ca-file"),
        *("service-account-key-file", "service-account-signing-key-file"),
        *("tls-cert-file", "tls-private-key-file"),
    },
    "cluster.controllerManager": {
        *("cluster-signing-cert-file", "cluster-signing-key-file"),
        *("root-ca-file", "service-account-private-key-file", *_DELEGATION),
    },
    "cluster.scheduler": {"config", "kubeconfig", *_DELEGATION},
    "cluster.etcd": {
        *("name", "data-dir", "listen-client-urls", "listen-peer-urls", "auto-tls", "peer-auto-tls"),
        *("cert-file", "client-cert-auth", "key-file", "trusted-ca-file"),
        *("peer-cert-file", "peer-client-cert-auth", "peer-key-file", "peer-trusted-ca-file"),
        *("experimental-compact-hash-check-enabled", "experimental-initial-corrupt-check"),
        "experimental-watch-progress-notify-interval",
    },
    "cluster.proxy": {"kubeconfig"},
    "machine.kubelet": {
        *("bootstrap-kubeconfig", "cert-dir", "config", "kubeconfig"),
        *("container-runtime", "container-runtime-endpoint"),
    },
}


def node_warnings(tenant: Tenant[Any]) -> list[Finding]:
    checks = (_flags, ignored_parts, volumes_without_disks, misread_values, unwritable_files, clashing_parts)
    in_patches = (
        each for patch in written_patches(tenant) for check in checks for each in check(tenant, patch)
    )
    found = islice(
        chain(
            _guest_agent(tenant),
            _pools_scaled_only_by_hand(tenant),
            _disks_that_scaling_deletes(tenant),
            hosted_tenant_warnings(tenant),
            add_on_warnings(tenant),
            kind_of(tenant.site).tenant_warnings(tenant),
            in_patches,
        ),
        MAX_PER_FILE,
    )
    return [replace(each, severity=Severity.WARNING) for each in found]


def _guest_agent(tenant: Tenant[Any]) -> Iterator[Finding]:
    if tenant.static_pools and GUEST_AGENT in tenant.settings.extensions:
        message = (
            f"these machines do not get {GUEST_AGENT}, which is for the tenant's VMs; if they are QEMU VMs "
            "with the agent enabled, add it to this pool's `extensions`"
            if tenant.virtual_pools
            else f"with {GUEST_AGENT}, these machines never end their boot unless each is a QEMU VM with "
            "its agent enabled; if not, take that out of `extensions`"
        )
        for name, pool in tenant.static_pools.items():
            if GUEST_AGENT not in pool.extensions:
                yield tenant.document.finding(location_of(name), message)


def _pools_scaled_only_by_hand(tenant: Tenant[Any]) -> Iterator[Finding]:
    if tenant.autoscaler:
        return
    if tenant.fleet.management is None:
        reason = "fleet.yaml has no `management`, where an autoscaler would run"
    elif not tenant.has_ccm:
        reason = "an autoscaler needs the CCM, which is off"
    else:
        reason = "fleet.yaml has no `management.autoscaler`"
    for name, pool in tenant.scaled_pools.items():
        if pool.most > pool.count:
            message = f"only `tenantry scale {tenant.name} {name} COUNT` scales this pool, since {reason}"
            yield tenant.document.finding((*location_of(name), "max"), message)


def _disks_that_scaling_deletes(tenant: Tenant[Any]) -> Iterator[Finding]:
    for name, pool in tenant.scaled_pools.items() if tenant.autoscaler else ():
        if pool.disks and pool.most > pool.count:
            message = (
                "the autoscaler deletes a node that it does not need, and these disks with it; "
                "for data that must last, give the pool a `count`, or use volumes"
            )
            yield tenant.document.finding((*location_of(name), "disks"), message)


def _flags(tenant: Tenant[Any], patch: WrittenPatch) -> Iterator[Finding]:
    for program, name in _flags_in(patch.content):
        if problem := _flag_problem(tenant, program, name):
            yield patch.finding((*program.split("."), "extraArgs", name), problem)


def _flags_in(patch: object) -> Iterator[tuple[str, str]]:
    for program in _DENIED_FLAGS:
        if isinstance(flags := value_at(patch, f"{program}.extraArgs"), dict):
            # A mapping deletes the flag.
            yield from ((program, str(name)) for name, value in flags.items() if not isinstance(value, dict))


def _flag_problem(tenant: Tenant[Any], program: str, name: str) -> str | None:
    if name in _DENIED_FLAGS[program]:
        return (
            "Talos keeps this flag to itself: the program keeps its old settings, and after a reboot it does "
            "not start at all; remove the flag"
        )
    if name.startswith("-"):
        return "the program does not start with this; write the flag's name without its dashes"
    if (program, name) == (_API_SERVER, "authentication-config") and tenant.settings.access.oidc:
        return "the API server does not start with this together with `access.oidc`; keep one of them"
    return None
