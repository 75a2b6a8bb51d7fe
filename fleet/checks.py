"""What can be found wrong with tenants from the files alone, beyond the form of each field."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fleet.document import Location
from fleet.errors import Fault
from fleet.machine_config import RESERVED_KINDS, RESERVED_PATHS
from fleet.sites import Claim, Objection, Site
from fleet.tenant import Tenant
from fleet.tenant_file import CONTROL_PLANE, Patch, location_of
from fleet.values import SecretRef, format_size

# The Kubernetes 1.x minors that each Talos minor runs.
KUBERNETES_MINORS = {(1, 12): range(30, 36), (1, 13): range(31, 37)}

_KUBELET_MAY_SET = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")


def tenant_faults(tenant: Tenant[Site]) -> list[Fault]:
    checks = (_versions, _controllers, _pools, _quota, _patches, _cluster_networks, tenant.site.objections)
    return [tenant.document.fault(*objection) for check in checks for objection in check(tenant)]


def conflicts(tenants: Iterable[Tenant[Site]]) -> Iterator[tuple[str, Fault]]:
    """Each clash twice: once for either tenant, naming the other's file."""
    spaces: dict[str, list[tuple[Claim, Tenant[Site]]]] = defaultdict(list)
    for tenant in tenants:
        for claim in tenant.site.claims(tenant):
            spaces[claim.space].append((claim, tenant))
    for claims in spaces.values():
        claims.sort(key=lambda pair: pair[0].first)
        furthest = claims[0]
        for current in claims[1:]:
            if current[0].first <= furthest[0].last:
                for (claim, tenant), (_, other) in ((current, furthest), (furthest, current)):
                    message = f"{claim.description} would be shared with {other.document.file}; change one"
                    yield tenant.name, tenant.document.fault(claim.field, message)
            furthest = max(furthest, current, key=lambda pair: pair[0].last)


def site_objections(sites: Mapping[str, Site]) -> Iterator[Objection]:
    """`tenantry env` overwrites the plugins' variables, so one site's secret could be sent to another."""
    for name, site in sites.items():
        for secret in site.environment().values():
            variable = secret.env if isinstance(secret, SecretRef) else None
            for other, rival in sites.items():
                if variable and other != name and rival.environment().get(variable, secret) != secret:
                    yield (
                        ("sites", name),
                        f"site {other} would overwrite {variable}; give this secret another variable",
                    )


def patch_objections(patches: list[Patch], at: Location) -> Iterator[Objection]:
    for index, patch in enumerate(patches):
        if patch.get("kind") in RESERVED_KINDS:
            yield (*at, index, "kind"), "Tenantry writes this document itself; remove the patch"
        for path, instead in RESERVED_PATHS.items():
            if _touches(patch, path.split(".")):
                remedy = f"set {instead} instead" if instead else "remove it from the patch"
                yield (*at, index, *path.split(".")), f"Tenantry sets this itself; {remedy}"


def _touches(patch: Any, path: list[str]) -> bool:
    if not isinstance(patch, dict):
        return False
    return "$patch" in patch or (path[0] in patch and (len(path) == 1 or _touches(patch[path[0]], path[1:])))


def _versions(tenant: Tenant[Site]) -> Iterator[Objection]:
    talos, kubernetes = tenant.settings.talos, tenant.settings.kubernetes
    minors = KUBERNETES_MINORS.get(talos[:2])
    if minors is None:
        supported = " or ".join(f"{major}.{minor}" for major, minor in KUBERNETES_MINORS)
        yield ("talos",), f"Talos {talos} is not supported; use {supported}"
    elif kubernetes.major != 1 or kubernetes.minor not in minors:
        yield (
            ("kubernetes",),
            f"Talos {talos} runs Kubernetes 1.{minors[0]} to 1.{minors[-1]}, not {kubernetes}",
        )


def _controllers(tenant: Tenant[Site]) -> Iterator[Objection]:
    for field in ("ccm", "csi"):
        if getattr(tenant.settings, field) and tenant.fleet.management is None:
            yield (field,), "needs a management cluster; add `management` to fleet.yaml, or remove this"
    if tenant.spec.csi and tenant.settings.ccm is False:
        yield ("csi",), "CSI needs the CCM's topology labels; set `ccm: true` or `csi: false`"


def _pools(tenant: Tenant[Site]) -> Iterator[Objection]:
    if CONTROL_PLANE in tenant.spec.pools:
        yield ("pools", CONTROL_PLANE), "this name is the control plane's; choose another"
    seen = set()
    for name, pool in tenant.spec.pools.items():
        for key in filter(_is_restricted_label, pool.labels):
            yield ("pools", name, "labels", key), "a kubelet may not set this label; use a domain of your own"
        for index, address in enumerate(pool.addresses or ()):
            if address in seen:
                yield ("pools", name, "addresses", index), f"{address} is listed twice; keep one"
            seen.add(address)
    for name, nodes in tenant.pools.items():
        if len({taint.key for taint in nodes.taints}) < len(nodes.taints):
            yield (*location_of(name), "taints"), "two taints have the same key; keep one"


def _is_restricted_label(key: str) -> bool:
    domain = "." + key.rpartition("/")[0]
    return (
        domain.endswith((".kubernetes.io", ".k8s.io"))
        and not domain.endswith((".node.kubernetes.io", ".kubelet.kubernetes.io"))
        and key not in _KUBELET_MAY_SET
    )


def _quota(tenant: Tenant[Site]) -> Iterator[Objection]:
    quotas = {"this file": tenant.spec.quota, "fleet.yaml": tenant.site.quota_for(tenant.name)}
    for field, show in (("cpu", str), ("memory", format_size), ("disk", format_size)):
        used = sum(pool.count * getattr(pool, field) for pool in tenant.virtual_pools.values())
        for source, quota in quotas.items():
            if (limit := getattr(quota, field)) is not None and used > limit:
                problem = f"the nodes need {show(used)}, but the quota in {source} is {show(limit)}"
                yield ("quota", field), f"{problem}; ask for less, or raise it"


def _patches(tenant: Tenant[Site]) -> Iterator[Objection]:
    yield from patch_objections(tenant.spec.patches, ("patches",))
    for name, pool in tenant.pools.items():
        yield from patch_objections(pool.patches, (*location_of(name), "patches"))


def _cluster_networks(tenant: Tenant[Site]) -> Iterator[Objection]:
    pods, services = tenant.settings.pod_subnet, tenant.settings.service_subnet
    if pods.overlaps(services):
        yield ("podSubnet",), f"{pods} overlaps the service subnet {services}; move one"
    if not 12 <= services.prefixlen <= 28:
        yield ("serviceSubnet",), "must be between a /12 and a /28"
    nodes = len(tenant.virtual_nodes) + sum(len(p.addresses or ()) for p in tenant.static_pools.values())
    if pods.prefixlen < 8 or pods.num_addresses < 256 * nodes:
        yield ("podSubnet",), f"must be no wider than a /8, and hold a /24 for each of the {nodes} nodes"
