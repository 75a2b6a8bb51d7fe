"""The checks that need only the files, beyond the form of each field."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, permutations
from typing import Any

from pydantic.alias_generators import to_camel

from tenantry.fleet.checks import secrets
from tenantry.fleet.checks.add_ons import check_access, check_add_ons
from tenantry.fleet.checks.config_size import check_config_size
from tenantry.fleet.checks.hosted_patches import check_hosted_patches
from tenantry.fleet.checks.hosting import check_hosted_tenant, check_hosting
from tenantry.fleet.checks.listeners import check_listeners
from tenantry.fleet.checks.minimum import check_minimum
from tenantry.fleet.findings import MAX_PER_FILE, Finding, Location, invalid_field
from tenantry.fleet.plan.cluster import static_name
from tenantry.fleet.plan.machine_config import RESERVED_KINDS, RESERVED_PATHS
from tenantry.fleet.plan.upgrades import KUBERNETES_MINORS
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.hardware import Hardware
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE, ROLE_LABEL_PREFIX, Nodes, Patch, location_of
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of

_KUBELET_MAY_SET = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")
_CONTROL_PLANE_ROLES = ("control-plane", "master")
_RESERVED_STEPS = dict.fromkeys(tuple(path.split(".")) for path in RESERVED_PATHS)
_ABOVE_RESERVED = {path[:depth] for path in _RESERVED_STEPS for depth in range(len(path))}


def check_tenant(
    tenant: Tenant[SiteSettings], sites: Mapping[str, SiteSettings], left_out: Collection[Location] = ()
) -> list[Finding]:
    """Runs every check on one tenant's file.

    `left_out` are the fields that could not be read; nothing is reported about the defaults that replace
    them. It stops at one finding more than a file shows.
    """
    checks: list[Callable[[Tenant[SiteSettings]], Iterable[Finding]]] = [
        _check_controllers,
        check_hosted_tenant,
        check_hosted_patches,
        _check_pools,
        _check_hardware,
        _check_hostnames,
        _check_quota,
        _check_patches,
        check_config_size,
        _check_cluster_networks,
        _check_retired,
        check_add_ons,
        check_access,
        check_listeners,
    ]
    checks.append(kind_of(tenant.site).check_tenant)
    if ("talos",) not in left_out:
        checks += [_check_versions, check_minimum]
    largest = tenant.at_its_largest()
    found = chain(_check_assigned_site(tenant, sites), (each for check in checks for each in check(largest)))
    return [
        each if each.file else tenant.document.locate(_with_value_source(tenant, each))
        for each in islice((each for each in found if each.location not in left_out), MAX_PER_FILE + 1)
    ]


def _with_value_source(tenant: Tenant[SiteSettings], finding: Finding) -> Finding:
    return replace(finding, message=finding.message + _value_source(tenant, finding.location))


def _value_source(tenant: Tenant[SiteSettings], location: Location) -> str:
    """Says where a value comes from, if the tenant's file does not set it."""
    if tenant.document.has(location) or location not in (
        ("talos",),
        ("kubernetes",),
        ("podSubnet",),
        ("serviceSubnet",),
    ):
        return ""
    line = tenant.fleet_document.lines.get(("defaults", *location))
    source = (
        f"{tenant.fleet_document.file}:{line}" if line else "Tenantry's default; `defaults` can set another"
    )
    return f" (the value is from {source})"


def check_fleet(
    file: FleetFile, sites: Mapping[str, SiteSettings], left_out: Collection[Location]
) -> Iterator[Finding]:
    """Checks fleet.yaml and its sites. `left_out` are the fields that could not be read."""
    yield from _check_reserved_paths(file.defaults.patches, ("defaults", "patches"))
    yield from _check_secret_variables(sites)
    yield from _check_dns_zones(file)
    yield from secrets.check_fleet(file, sites)
    if file.hosting:
        yield from check_hosting(file.hosting)
    if file.runner.namespace and file.management is None and ("management",) not in left_out:
        yield invalid_field(
            ("runner", "namespace"), "is in the management cluster; add `management`, or use `folder`"
        )
    if not any(location[:1] == ("defaults",) for location in left_out):
        for name, site in sites.items():
            for finding in kind_of(site).check_site(site, file):
                yield replace(finding, location=("sites", name, *finding.location))


def _check_dns_zones(file: FleetFile) -> Iterator[Finding]:
    """Refuses nested domains, where a tenant could be named so that its label is the inner one."""
    for inner, outer in permutations(file.dns_zones, 2):
        if inner.endswith(f".{outer}"):
            yield invalid_field(("dnsZones", inner), f"lies inside {outer}; choose domains side by side")


def secret_remedy(location: Location) -> str:
    """Says what to do about a secret that is written in this field."""
    if location[:1] in (("sites",), ("management",), ("secrets",), ("sops",), ("dnsZones",)) or location == (
        "state",
        "passphrase",
    ):
        return "change it, and use {env: NAME} or {file: PATH}"
    if location == ("state", "backend"):
        return "change it, and put the URL in the variable PULUMI_BACKEND_URL"
    if {"patches", "values", "manifests", "registries", "chartRepositories"}.intersection(location):
        return "change it, and use {$secret: NAME}; see docs/secrets.md"
    return "change it, and create it in the cluster with kubectl or a secrets operator"


def _check_secret_variables(sites: Mapping[str, SiteSettings]) -> Iterator[Finding]:
    """Finds a secret's variable that another site would overwrite.

    `tenantry env` sets the plugins' variables, so one site's secret could be sent to another site.
    """
    credentials = {name: kind_of(site).credentials(site) for name, site in sites.items()}
    for name, own in credentials.items():
        for secret in own.secrets:
            variable = secret.env
            for other, other_credentials in credentials.items():
                if (
                    variable
                    and other != name
                    and other_credentials.environment.get(variable, secret) != secret
                ):
                    yield invalid_field(
                        ("sites", name),
                        f"site {other} would overwrite {variable}; give this secret another variable",
                    )


def sites_naming(tenant: str, sites: Mapping[str, SiteSettings]) -> list[str]:
    """Lists the sites whose settings name the tenant. If there are any, it must be on one of them."""
    return [
        name
        for name, site in sites.items()
        if any(named == tenant for _, named in kind_of(site).tenants_named(site))
    ]


def _check_assigned_site(
    tenant: Tenant[SiteSettings], sites: Mapping[str, SiteSettings]
) -> Iterator[Finding]:
    """Keeps a tenant on the site that fleet.yaml has it on, so that it cannot escape its quota."""
    granting_sites = sites_naming(tenant.name, sites)
    if granting_sites and tenant.spec.site not in granting_sites:
        yield invalid_field(
            ("site",),
            f"fleet.yaml has this tenant on {', '.join(granting_sites)}; use that, or have it moved there",
        )


def _check_reserved_paths(patches: list[Patch], parent: Location) -> Iterator[Finding]:
    for index, patch in enumerate(patches):
        if patch.get("kind") in RESERVED_KINDS:
            yield invalid_field(
                (*parent, index, "kind"), "Tenantry writes this document itself; remove the patch"
            )
        for path in _reserved_paths_in(patch):
            instead = RESERVED_PATHS[".".join(path)]
            remedy = f"set {instead} instead" if instead else "remove it from the patch"
            yield invalid_field((*parent, index, *path), f"Tenantry sets this itself; {remedy}")


def _reserved_paths_in(patch: Any, at: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yields the reserved paths that a patch sets, replaces or deletes."""
    if at in _RESERVED_STEPS:
        yield at
    elif isinstance(patch, dict) and at in _ABOVE_RESERVED:
        if "$patch" in patch:
            yield from (path for path in _RESERVED_STEPS if path[: len(at)] == at)
        else:
            for key, value in patch.items():
                yield from _reserved_paths_in(value, (*at, key))


def _check_versions(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    talos, kubernetes = tenant.settings.talos, tenant.settings.kubernetes
    minors = KUBERNETES_MINORS.get(talos[:2])
    if minors is None:
        supported = " or ".join(f"{major}.{minor}" for major, minor in KUBERNETES_MINORS)
        yield invalid_field(("talos",), f"Talos {talos} is not supported; use {supported}")
    elif kubernetes.major != 1 or kubernetes.minor not in minors:
        yield invalid_field(
            ("kubernetes",),
            f"Talos {talos} runs Kubernetes 1.{minors[0]} to 1.{minors[-1]}, not {kubernetes}",
        )


def _check_controllers(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    for field in ("ccm", "csi"):
        if getattr(tenant.spec, field) and not tenant.site.has_controllers:
            yield invalid_field((field,), f"site {tenant.spec.site} has no cloud controllers; remove this")
        elif (
            getattr(tenant.settings, field)
            and tenant.site.has_controllers
            and tenant.fleet.management is None
        ):
            yield invalid_field(
                (field,), "needs a management cluster; add `management` to fleet.yaml, or remove this"
            )
    if tenant.spec.csi and tenant.settings.ccm is False:
        yield invalid_field(("csi",), "CSI needs the CCM's topology labels; set `ccm: true` or `csi: false`")


def _check_pools(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    if CONTROL_PLANE in tenant.spec.pools:
        yield invalid_field(("pools", CONTROL_PLANE), "this name is the control plane's; choose another")
    if tenant.spec.pools:
        yield from _check_patched_labels(tenant.spec.patches, ("patches",))
    for name, pool in tenant.spec.pools.items():
        yield from check_worker_labels(pool, ("pools", name, "labels"))
        yield from _check_patched_labels(pool.patches, ("pools", name, "patches"))
    seen = set()
    for name, nodes in tenant.pools.items():
        for index, address in enumerate(nodes.addresses or ()):
            if address in seen:
                yield invalid_field(
                    (*location_of(name), "addresses", index), f"{address} is listed twice; keep one"
                )
            seen.add(address)
        if len({taint.key for taint in nodes.taints}) < len(nodes.taints):
            yield invalid_field((*location_of(name), "taints"), "two taints have the same key; keep one")


def _check_hardware(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    foreign = tenant.site.unavailable_hardware()
    for name, pool in tenant.virtual_pools.items():
        for field in sorted(pool.model_fields_set & foreign):
            if getattr(pool, field) != getattr(Hardware(), field):
                yield invalid_field(
                    (*location_of(name), to_camel(field)),
                    f"has no meaning on a site of kind {tenant.site.kind}; remove it",
                )


def _check_hostnames(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    seen = set()
    for name, pool in tenant.pools.items():
        for address, hostname in pool.hostnames.items():
            location = (*location_of(name), "hostnames", address)
            if address not in map(str, pool.addresses or ()):
                yield invalid_field(location, "is not among this pool's `addresses`; add it, or remove this")
            elif hostname in seen or _is_given_by_tenantry(tenant, hostname):
                yield invalid_field(
                    location, f"another node has or may get the name {hostname}; choose another"
                )
            seen.add(hostname)


def _is_given_by_tenantry(tenant: Tenant[SiteSettings], hostname: str) -> bool:
    """Says whether a VM, now or later, or a static machine that has no name of its own, gets this name."""
    if (
        re.fullmatch(rf"{tenant.name}-.+-[0-9]+", hostname)
        and tenant.pool_of(hostname) in tenant.virtual_pools
    ):
        return True
    return any(
        hostname == static_name(tenant.name, name, address)
        for name, pool in tenant.static_pools.items()
        for address in pool.addresses or ()
        if str(address) not in pool.hostnames
    )


def _check_retired(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    example = ""
    for index, node in enumerate(tenant.spec.retired):
        pool, _, number = node.removeprefix(f"{tenant.name}-").rpartition("-")
        if not (
            node.startswith(f"{tenant.name}-")
            and pool in tenant.virtual_pools
            and re.fullmatch("[1-9][0-9]*", number)
        ):
            example = example or max(tenant.virtual_nodes, default=f"{tenant.name}-POOL-1")
            remedy = f"name one such as {example}, or for a static machine remove its address"
            yield invalid_field(("retired", index), f"no pool of VMs has a node {node}; {remedy}")


def check_worker_labels(pool: Nodes, parent: Location) -> Iterator[Finding]:
    roles = pool.roles
    for key in roles:
        if key.removeprefix(ROLE_LABEL_PREFIX) in _CONTROL_PLANE_ROLES:
            yield invalid_field((*parent, key), "only the control plane has this role; remove it")
    yield from _check_label_keys((key for key in pool.labels if key not in roles), parent)


def _check_patched_labels(patches: list[Patch], parent: Location) -> Iterator[Finding]:
    for index, patch in enumerate(patches):
        labels = machine.get("nodeLabels") if isinstance(machine := patch.get("machine"), dict) else None
        added = (
            [key for key, value in labels.items() if not isinstance(value, dict)]
            if isinstance(labels, dict)
            else []
        )
        yield from _check_label_keys(added, (*parent, index, "machine", "nodeLabels"))


def _check_label_keys(keys: Iterable[str], parent: Location) -> Iterator[Finding]:
    for key in filter(_is_restricted_label, keys):
        is_role = key.startswith(ROLE_LABEL_PREFIX)
        remedy = "move it to the pool's `labels`" if is_role else "use a domain of your own"
        yield invalid_field((*parent, key), f"a kubelet may not set this label; {remedy}")


def _is_restricted_label(key: str) -> bool:
    domain = "." + key.rpartition("/")[0]
    return (
        domain.endswith((".kubernetes.io", ".k8s.io"))
        and not domain.endswith((".node.kubernetes.io", ".kubelet.kubernetes.io"))
        and key not in _KUBELET_MAY_SET
    )


def _check_quota(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    quotas = {"this file": tenant.spec.quota, "fleet.yaml": kind_of(tenant.site).quota(tenant)}
    nodes = (
        "all nodes together, with each pool at its `max`," if tenant.scaled_pools else "all nodes together"
    )
    for field, show in (("cpu", str), ("memory", format_size), ("disk", format_size)):
        used = tenant.total(field)
        for source, quota in quotas.items():
            if (limit := getattr(quota, field)) is not None and used > limit:
                problem = f"{nodes} need {show(used)}, but the quota in {source} is {show(limit)}"
                if source == "this file":
                    yield invalid_field(("quota", field), f"{problem}; ask for less, or raise it")
                else:
                    largest = max(
                        tenant.virtual_pools, key=lambda name: _pool_total(tenant.pools[name], field)
                    )
                    yield invalid_field(
                        (*location_of(largest), field), f"{problem}; ask for less, or ask the operator"
                    )


def _pool_total(pool: Nodes, field: str) -> int:
    return pool.most * pool.per_node(field)


def _check_patches(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    yield from _check_reserved_paths(tenant.spec.patches, ("patches",))
    for name, pool in tenant.pools.items():
        yield from _check_reserved_paths(pool.patches, (*location_of(name), "patches"))


def _check_cluster_networks(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    pods, services = tenant.settings.pod_subnet, tenant.settings.service_subnet
    if pods.overlaps(services):
        yield invalid_field(("podSubnet",), f"{pods} overlaps the service subnet {services}; move one")
    if not 12 <= services.prefixlen <= 28:
        yield invalid_field(("serviceSubnet",), "must be between a /12 and a /28")
    nodes = len(tenant.virtual_nodes) + sum(len(p.addresses or ()) for p in tenant.static_pools.values())
    if pods.prefixlen < 8 or pods.num_addresses < 256 * nodes:
        yield invalid_field(
            ("podSubnet",), f"must be no wider than a /8, and hold a /24 for each of the {nodes} nodes"
        )
