"""The releases that a tenant's settings ask for, in the order of installing."""

from collections.abc import Iterator, Mapping
from typing import Any

from tenantry.fleet.plan import listeners, manifests, role_bindings
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.schema.add_ons import AddOn, BuiltIn, Installation, merged
from tenantry.fleet.tenant import Tenant

# These defaults belong to tenantry/v1. Changing one would change running clusters.
REPOSITORIES = {"cilium": "https://helm.cilium.io", "metallb": "https://metallb.github.io/metallb"}
_VERSIONS = {"cilium": "1.18.4", "metallb": "0.15.2"}
# The one namespace in which Talos admits privileged pods.
SYSTEM_NAMESPACE = "kube-system"
_ADMINS, _VIEWERS, _ADDRESSES = "tenantry-admins", "tenantry-viewers", "metallb-addresses"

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
    return REPOSITORIES | {name: each.url for name, each in tenant.fleet.chart_repositories.items()}


def all_installations(cluster: ClusterPlan) -> list[Installation]:
    """Returns every release that the settings ask for inside the cluster."""
    return [
        *ordered_installations(cluster),
        *access_installations(cluster.tenant),
        *listener_installations(cluster),
    ]


def ordered_installations(cluster: ClusterPlan) -> list[Installation]:
    """Returns the releases in the order in which they are installed.

    The network plugin comes first, because nothing starts without one. With `cni: none`, it is the first
    add-on.
    """
    tenant = cluster.tenant
    settings, own = tenant.settings, add_on_installations(tenant)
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


def access_installations(tenant: Tenant[Any]) -> list[Installation]:
    """Returns the releases that bind `access.admins` and `access.viewers`, for those that are set."""
    access = tenant.settings.access
    objects = {_ADMINS: role_bindings.for_admins(access), _VIEWERS: role_bindings.for_viewers(access)}
    return [Installation(name, SYSTEM_NAMESPACE, manifests=each) for name, each in objects.items() if each]


def listener_installations(cluster: ClusterPlan) -> list[Installation]:
    """Returns the release that serves `listeners`, if the site does not."""
    if not listeners.are_in_cluster(cluster.tenant):
        return []
    return [Installation(listeners.RELEASE_NAME, SYSTEM_NAMESPACE, manifests=(*listeners.objects(cluster),))]


def add_on_installations(tenant: Tenant[Any]) -> list[Installation]:
    """Returns the releases of `addOns`, in the order of the files."""
    add_ons = tenant.settings.add_ons
    levels = {
        namespace_of(name, each): each.pod_security for name, each in add_ons.items() if each.pod_security
    }
    return [
        Installation(
            name,
            namespace_of(name, each),
            repositories(tenant).get(each.repository or "", ""),
            each.chart or "",
            each.version or "",
            each.values,
            manifests.to_apply(each.manifests, namespace_of(name, each), levels),
            _login(tenant, each.repository or ""),
            levels.get(namespace_of(name, each)),
        )
        for name, each in add_ons.items()
    ]


def namespace_of(name: str, add_on: AddOn) -> str:
    """A release's name may have dots, which a namespace's may not."""
    return add_on.namespace or name.replace(".", "-")


def built_in_names(tenant: Tenant[Any]) -> list[str]:
    """Names the releases of the network plugin, the load balancer and the listeners that the tenant has."""
    settings = tenant.settings
    return [
        *(["cilium"] if settings.cni == "cilium" else []),
        *(["metallb", _ADDRESSES] if settings.load_balancer else []),
        *([listeners.RELEASE_NAME] if listeners.are_in_cluster(tenant) else []),
    ]


def reserved_names(tenant: Tenant[Any]) -> set[str]:
    """Returns the names that no add-on of this tenant may have."""
    return {*built_in_names(tenant), _ADMINS, _VIEWERS}


def _login(tenant: Tenant[Any], repository: str) -> Mapping[str, Any]:
    listed = tenant.fleet.chart_repositories.get(repository)
    return listed.login if listed else {}


def _built_in(tenant: Tenant[Any], name: str, values: dict[str, Any], own: BuiltIn) -> Installation:
    source = repositories(tenant)[name], name, own.version or _VERSIONS[name]
    return Installation(
        name, SYSTEM_NAMESPACE, *source, merged(values, own.values), login=_login(tenant, name)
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
    yield Installation(_ADDRESSES, SYSTEM_NAMESPACE, manifests=(pool, announcement))
