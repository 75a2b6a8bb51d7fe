"""Which secrets a tenant uses, and where each comes from."""

from collections.abc import Mapping
from typing import Any

from tenantry.fleet import sops_files
from tenantry.fleet.plan.installations import built_in_names
from tenantry.fleet.schema.secrets import ChartRepository, Grant
from tenantry.fleet.secret_references import names_in
from tenantry.fleet.tenant import Tenant, cached_per_tenant


@cached_per_tenant
def names(tenant: Tenant[Any]) -> frozenset[str]:
    """Returns the names of all the secrets that the tenant's nodes and releases take."""
    settings = tenant.settings
    charts = {"cilium": settings.cilium, "metallb": settings.metallb}
    built_in = [charts[name].values for name in built_in_names(tenant) if name in charts]
    of_pools = [pool.patches for pool in tenant.pools.values()]
    logins = [each.login for each in chart_repositories(tenant).values()]
    return frozenset(
        names_in([settings.patches, of_pools, settings.registries, settings.add_ons, built_in, logins])
    )


def chart_repositories(tenant: Tenant[Any]) -> dict[str, ChartRepository]:
    """Returns those of fleet.yaml's chart repositories that the tenant installs from."""
    used = {*built_in_names(tenant), *(each.repository for each in tenant.settings.add_ons.values())}
    return {name: each for name, each in tenant.fleet.chart_repositories.items() if name in used}


def granted(tenant: Tenant[Any]) -> Mapping[str, Grant]:
    """Returns the grants that the tenant has and uses."""
    grants = tenant.fleet.secrets
    return {
        name: grants[name]
        for name in sorted(names(tenant) & grants.keys() if grants else ())
        if grants[name].covers(tenant.name)
    }


def own(tenant: Tenant[Any]) -> Mapping[str, str]:
    """Returns the ciphertext of each secret that the tenant takes from its own file."""
    found = sops_files.ciphertexts(tenant.secrets_document)
    return {name: found[name] for name in sorted(names(tenant) & found.keys() if found else ())}
