"""What the files alone show to be wrong with a tenant on any cloud."""

from collections.abc import Iterator

from tenantry.fleet.findings import Finding, invalid_field
from tenantry.fleet.schema.tenant_file import location_of
from tenantry.sites.cloud.plan.model import CloudTenant, ProjectTenant
from tenantry.sites.plans import Claim


def check_tenant(tenant: ProjectTenant, cloud: str) -> Iterator[Finding]:
    site, settings = tenant.site, tenant.settings
    for name, pool in tenant.virtual_pools.items():
        if pool.server_type and not site.allows_type(pool.server_type):
            yield invalid_field(
                (*location_of(name), "serverType"),
                f"site {tenant.spec.site} grants only {', '.join(site.server_types)}; use one of those",
            )
    network = site.network_of(tenant.name)
    for field, inner in (("podSubnet", settings.pod_subnet), ("serviceSubnet", settings.service_subnet)):
        if inner.overlaps(network):
            yield invalid_field((field,), f"{inner} overlaps the nodes' network {network}; set another range")
    if settings.load_balancer:
        yield invalid_field(
            ("loadBalancer",),
            f"MetalLB does not work on {cloud}; set `loadBalancer: false`, and use `listeners`",
        )


def refuse_static_pools(tenant: CloudTenant, cloud: str) -> Iterator[Finding]:
    for name in tenant.static_pools:
        yield invalid_field(
            (*location_of(name), "addresses"),
            f"no static machine can reach a tenant's network on {cloud}; use `count` instead",
        )


def id_claim(tenant: CloudTenant) -> Claim:
    number = tenant.spec.id
    return Claim(f"ids of site {tenant.spec.site}", f"id {number}", ("id",), number, number)
