"""Converts each cluster of a manifest into a tenant, and accounts for what no tenant uses."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tenantry.automation.importing.claudie import pools
from tenantry.automation.importing.claudie.listeners import ListenerDraft
from tenantry.automation.importing.claudie.manifest import Cluster, Dns, Spec
from tenantry.automation.importing.claudie.names import free_name
from tenantry.automation.importing.claudie.notes import Notes
from tenantry.automation.importing.claudie.pools import Fields
from tenantry.fleet.plan.upgrades import KUBERNETES_MINORS
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE, ClusterSettings
from tenantry.fleet.schema.values import NAME_RULE, parse_release


@dataclass(frozen=True)
class TenantDraft:
    name: str
    cluster: Cluster
    # Its file, apart from `id` and `site`.
    fields: Fields
    zones: dict[str, Dns]

    @property
    def pools(self) -> dict[str, Fields]:
        return {CONTROL_PLANE: self.fields["controlPlane"], **self.fields.get("pools", {})}


def draft_tenants(specs: Sequence[Spec], defaults: ClusterSettings, notes: Notes) -> list[TenantDraft]:
    drafts: dict[str, TenantDraft] = {}
    for spec in specs:
        clusters = []
        for cluster in spec.kubernetes.clusters:
            if pools.on_hetzner(spec, [*cluster.pools.control, *cluster.pools.compute]):
                name = free_name(cluster.name, drafts)
                drafts[name] = _draft(spec, cluster, name, defaults, notes)
                clusters.append(cluster)
            else:
                reason = (
                    f"{cluster.name} has no pool on Hetzner; for machines of your own, see docs/static.md"
                )
                notes.left_out(cluster.at(), reason)
        _note_providers(spec, notes)
        _note_unused(spec, clusters, notes)
    return [*drafts.values()]


def _draft(spec: Spec, cluster: Cluster, name: str, defaults: ClusterSettings, notes: Notes) -> TenantDraft:
    _note_cluster(cluster, name, notes)
    control_plane = pools.control_plane(spec, cluster, notes)
    workers: dict[str, Fields] = {}
    names = {each: [CONTROL_PLANE] for each in cluster.pools.control}
    for pool in map(spec.pool, dict.fromkeys(cluster.pools.compute)):
        if (converted := pools.worker_pool(spec, pool, notes)) is not None:
            key = free_name(pool.name, {CONTROL_PLANE, *workers})
            if key != pool.name:
                notes.changed(pool.at("name"), f"the pool is named {key}")
            workers[key] = converted
            names.setdefault(pool.name, []).append(key)
    if not any(each.get("count") or each.get("min") or each.get("addresses") for each in workers.values()):
        notes.changed(cluster.at("pools"), "it has no workers, so workloads run on the control plane")
    balancers = ListenerDraft(spec, name, {CONTROL_PLANE: control_plane, **workers}, names, notes)
    for balancer in spec.load_balancers.clusters:
        if balancer.targeted_k8s == cluster.name:
            balancers.add(balancer)
    fields = _versions(cluster, defaults, notes) | {
        "controlPlane": control_plane,
        "pools": workers,
        "listeners": balancers.listeners,
    }
    return TenantDraft(name, cluster, {key: each for key, each in fields.items() if each}, balancers.zones)


def _note_cluster(cluster: Cluster, name: str, notes: Notes) -> None:
    notes.changed(
        cluster.at(),
        f"tenant {name} is a new cluster, without Claudie's Longhorn and `claudie.io/` node labels, and with "
        "the fleet's network plugin; for Cilium and its network policies, set `cni: cilium`",
    )
    if name != cluster.name:
        notes.changed(cluster.at("name"), f"the tenant is {name}, since each needs {NAME_RULE}")
    if cluster.network:
        notes.left_out(cluster.at("network"), "it is the range of Claudie's VPN, and KubeSpan needs none")
    if cluster.installation_proxy:
        notes.left_out(cluster.at("installationProxy"), "if the nodes need a proxy, set the tenant's `proxy`")


def _versions(cluster: Cluster, defaults: ClusterSettings, notes: Notes) -> Fields:
    """Keeps the cluster's Kubernetes if the fleet's Talos, or a later one, runs it."""
    wanted = parse_release(cluster.version + ".0" * (2 - cluster.version.count(".")))
    for talos, minors in sorted(KUBERNETES_MINORS.items()):
        if talos >= defaults.talos[:2] and wanted.major == 1 and wanted.minor in minors:
            later = {"talos": f"{talos[0]}.{talos[1]}.0"} if talos > defaults.talos[:2] else {}
            return later | {"kubernetes": str(wanted)}
    notes.changed(
        cluster.at("version"),
        f"the fleet's Talos does not run Kubernetes {wanted}, so the tenant has {defaults.kubernetes}",
    )
    return {"kubernetes": str(defaults.kubernetes)}


def _note_providers(spec: Spec, notes: Notes) -> None:
    credentials = {
        "hetzner": "each tenant needs a project of its own, whose token is where the site's `token` says",
        "cloudflare": "the token is read from where the zone's `token` in `dnsZones` says",
    }
    for provider in spec.providers:
        if provider.provider_type not in credentials:
            notes.left_out(provider.at(), f"Tenantry has no provider {provider.provider_type}")
            continue
        notes.changed(provider.at("secretRef"), credentials[provider.provider_type])
        for key, value in (("templates", provider.templates), ("templatesRef", provider.templates_ref)):
            if value:
                notes.left_out(provider.at(key), "Tenantry uses no Terraform templates")


def _note_unused(spec: Spec, clusters: Collection[Cluster], notes: Notes) -> None:
    """`clusters` are those that became tenants."""
    balancers = []
    for balancer in spec.load_balancers.clusters:
        if any(each.name == balancer.targeted_k8s for each in clusters):
            balancers.append(balancer)
        else:
            notes.left_out(balancer.at(), "its cluster is left out")
    for role in spec.load_balancers.roles:
        if not any(role.name in each.roles for each in balancers):
            notes.left_out(role.at(), f"no load balancer of a tenant has the role {role.name}")
    for pool in spec.pools:
        if any(pool.name in each.pools for each in balancers):
            notes.changed(pool.at(), f"Hetzner's own load balancers take the place of pool {pool.name}")
        elif not any(pool.name in (*each.pools.control, *each.pools.compute) for each in clusters):
            notes.left_out(pool.at(), f"no tenant has the pool {pool.name}")
