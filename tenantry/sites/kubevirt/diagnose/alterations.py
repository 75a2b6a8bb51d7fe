"""Finds what confines a tenant in its namespace, and is not as the files say."""

from collections.abc import Iterator
from ipaddress import IPv4Address

from tenantry.sites.cloud.plan.workloads import roles_of
from tenantry.sites.kubevirt.plan import access, boundary, objects
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.objects import Json
from tenantry.sites.kubevirt.plan.snapshot import Contents


def altered(
    tenant: KubeVirtTenant, contents: Contents, endpoint: IPv4Address | None = None
) -> Iterator[tuple[objects.Kind, str]]:
    """Yields each object that confines the tenant and is gone or differs, with a sentence that says so."""
    for wanted, live in differing(tenant, contents, endpoint):
        kind = objects.DECLARED_BY_NAME[wanted["kind"]]
        fault = "is not as the files say" if live else "is missing"
        yield kind, f"{kind.name} {objects.name_in(wanted)} {fault}"


def differing(
    tenant: KubeVirtTenant, contents: Contents, endpoint: IPv4Address | None
) -> Iterator[tuple[Json, Json | None]]:
    """Yields each such object as it should be, and as it is.

    A sweep reads only the site. Without the control plane's `endpoint`, any one address passes for it.
    """
    record = contents.record
    if record is None:
        return
    wanted = [boundary.quota(tenant, record), boundary.isolation(tenant)]
    wanted.append(boundary.control_plane(tenant.name, str(endpoint or _endpoint_in(contents))))
    for role in roles_of(tenant):
        # The last is a Secret, which a sweep cannot read.
        wanted += access.of_controller(tenant.name, role, record.generation)[:-1]
    for manifest in wanted:
        kind, name = objects.DECLARED_BY_NAME[manifest["kind"]], objects.name_in(manifest)
        live = contents.every(kind).get(name)
        if live is None or any(live.get(key) != manifest[key] for key in manifest.keys() - {"metadata"}):
            yield manifest, live


def _endpoint_in(contents: Contents) -> str:
    spec = contents.every(objects.POLICY).get(boundary.CONTROL_PLANE, {}).get("spec", {})
    peers: list[Json] = [peer for rule in spec.get("egress") or () for peer in rule.get("to") or ()] or [{}]
    return str(peers[0].get("ipBlock", {}).get("cidr", "")).removesuffix("/32")
