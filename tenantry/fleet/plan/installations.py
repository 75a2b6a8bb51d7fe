"""The releases that a tenant's settings ask for, in the order of installing."""

from collections.abc import Iterator
from typing import Any

from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.schema.access import OIDC_PREFIX
from tenantry.fleet.schema.add_ons import BuiltIn, Installation, merged
from tenantry.fleet.tenant import Tenant

# These defaults belong to tenantry/v1. Changing one would change running clusters.
REPOSITORIES = {"cilium": "https://helm.cilium.io", "metallb": "https://metallb.github.io/metallb"}
_VERSIONS = {"cilium": "1.18.4", "metallb": "0.15.2"}
# The one namespace in which Talos admits privileged pods.
_SYSTEM_NAMESPACE = "kube-system"
ADMINS_BINDING = "tenantry:admins"
RESERVED_PREFIXES = ("tenantry-", "proxmox-", "cilium", "metallb")

# Talos loads no modules for a pod, mounts the cgroups itself, and has the API on every node at port 7445.
_CILIUM_VALUES = {
    "ipam": {"mode": "kubernetes"},
    "kubeProxyReplacement": True,
    "k8sServiceHost": "localhost",
    "k8sServicePort": 7445,
    "cgroup": {"autoMount": {"enabled": False}, "hostRoot": "/sys/fs/cgroup"},
    "securityContext": {
        "capabilities": {
            "ciliumAgent": [
                *("CHOWN", "KILL", "NET_ADMIN", "NET_RAW", "IPC_LOCK", "SYS_ADMIN", "SYS_RESOURCE"),
                *("DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"),
            ],
            "cleanCiliumState": ["NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"],
        }
    },
}
# What Cilium's chart lets its operator tolerate. A list in the values replaces the chart's.
_CILIUM_OPERATOR_TOLERATES = (
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
)
# Layer 2 needs no routing daemon.
_METALLB_VALUES: dict[str, Any] = {"speaker": {"frr": {"enabled": False}}, "frrk8s": {"enabled": False}}


def repositories(tenant: Tenant[Any]) -> dict[str, str]:
    return REPOSITORIES | tenant.fleet.chart_repositories


def ordered_installations(cluster: ClusterPlan) -> list[Installation]:
    """Returns the releases in the order in which they are installed.

    The network plugin comes first, because nothing starts without one. With `cni: none`, it is the first
    add-on.
    """
    tenant = cluster.tenant
    settings, own = tenant.settings, list(_add_ons(tenant))
    network = own[:1] if settings.cni == "none" else []
    if settings.cni == "cilium":
        # Cilium's two operator pods cannot share a node.
        operator = {
            "replicas": min(2, len(cluster.machines)),
            **_tolerations(tenant, *_CILIUM_OPERATOR_TOLERATES),
        }
        network = [_built_in(tenant, "cilium", _CILIUM_VALUES | {"operator": operator}, settings.cilium)]
    rest = [each for each in own if each not in network]
    return [*network, *(_load_balancer(cluster) if settings.load_balancer else ()), *rest]


def admins_installation(tenant: Tenant[Any]) -> Installation | None:
    """Returns the binding of `access.admins` to cluster-admin, if there are admins.

    A user is bound twice: under the name in a certificate, and under the name that OIDC gives.
    """
    subjects = [
        {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name}
        for admin in tenant.settings.access.admins
        for kind, name in (
            [("User", admin.user), ("User", f"{OIDC_PREFIX}{admin.user}")]
            if admin.user
            else [("Group", f"{OIDC_PREFIX}{admin.group}")]
        )
    ]
    binding = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": ADMINS_BINDING},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": subjects,
    }
    return Installation("tenantry-admins", _SYSTEM_NAMESPACE, manifests=(binding,)) if subjects else None


def _add_ons(tenant: Tenant[Any]) -> Iterator[Installation]:
    for name, each in tenant.settings.add_ons.items():
        source = repositories(tenant).get(each.repository or "", ""), each.chart or "", each.version or ""
        yield Installation(name, each.namespace or name, *source, each.values, tuple(each.manifests))


def _built_in(tenant: Tenant[Any], name: str, values: dict[str, Any], own: BuiltIn) -> Installation:
    version = own.version or _VERSIONS[name]
    return Installation(
        name, _SYSTEM_NAMESPACE, repositories(tenant)[name], name, version, merged(values, own.values)
    )


def _tolerations(tenant: Tenant[Any], *defaults: str) -> dict[str, Any]:
    """Returns the values with which a chart's pod can run on every pool, or none if no pool has a taint."""
    keys = {
        taint.key
        for pool in tenant.pools.values()
        for taint in pool.taints
        if taint.effect != "PreferNoSchedule"
    }
    tolerations = [{"key": key, "operator": "Exists"} for key in sorted({*keys, *defaults})]
    return {"tolerations": tolerations} if keys else {}


def _load_balancer(cluster: ClusterPlan) -> Iterator[Installation]:
    def manifest(kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        return {
            "apiVersion": "metallb.io/v1beta1",
            "kind": kind,
            "metadata": {"name": "tenantry"},
            "spec": spec,
        }

    values = _METALLB_VALUES
    if tolerations := _tolerations(cluster.tenant):
        values = merged(values, {"speaker": tolerations, "controller": tolerations})
    yield _built_in(cluster.tenant, "metallb", values, cluster.tenant.settings.metallb)
    pool = manifest("IPAddressPool", {"addresses": ["-".join(map(str, cluster.load_balancers))]})
    announcement = manifest("L2Advertisement", {"ipAddressPools": ["tenantry"]})
    yield Installation("metallb-addresses", _SYSTEM_NAMESPACE, manifests=(pool, announcement))
