"""Lists all that the operator supplies for a tenant: on its site, and for a hosted control plane."""

from collections.abc import Iterator
from typing import Any

from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.plan.hosted.names import KONNECTIVITY_PORT, SIGNER_PORT, hosting_namespace
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def prerequisites_of(tenant: Tenant[Any]) -> list[Prerequisite]:
    return [*kind_of(tenant.site).prerequisites(tenant), *(_for_hosting(tenant) if tenant.is_hosted else ())]


def _for_hosting(tenant: Tenant[Any]) -> Iterator[Prerequisite]:
    hosting, count = tenant.hosting, tenant.spec.control_plane.count
    storage = f"the class {hosting.storage_class}" if hosting.storage_class else "its default storage class"
    volumes = "a volume" if count == 1 else f"{count} volumes"
    yield Prerequisite(
        "Hosted control plane",
        f"in the namespace {hosting_namespace(tenant.name)}, the management cluster enforces NetworkPolicy, "
        f"pulls {hosting.image} and Kubernetes's own images, and gives etcd {volumes} of "
        f"{format_size(hosting.volume_size)} from {storage}.",
    )
    yield Prerequisite(
        "Hosted endpoint",
        f"the management cluster's load balancer gives a Service "
        f"{hosting.addresses.get(tenant.name, 'an IPv4 address')}. The workers reach it on TCP ports "
        f"{API_PORT}, {KONNECTIVITY_PORT} and {SIGNER_PORT}, and the runner and the management cluster's "
        f"pods on {API_PORT}. The runner also reaches each worker itself, on TCP port 50000.",
    )
    if oidc := tenant.settings.access.oidc:
        yield Prerequisite("OIDC", f"the management cluster's pods reach {oidc.issuer}.")
