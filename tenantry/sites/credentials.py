"""Tells whose a credential is, on a site that has one for each tenant. Nothing here reads a secret."""

import os
from collections.abc import Iterable

from tenantry.fleet.schema.secret_templates import SecretTemplate
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import SecretRef
from tenantry.fleet.tenant import Tenant
from tenantry.sites import kind_of


def are_per_tenant(site: SiteSettings) -> bool:
    return bool(kind_of(site).credentials(site).of_tenants)


def depend_on_id(site: SiteSettings) -> bool:
    """Says whether it takes a tenant's id, beside its name, to find its credential."""
    places = kind_of(site).credentials(site).of_tenants
    return any(isinstance(each, SecretTemplate) and "{id}" in str(each) for each in places)


def own_secrets(tenant: Tenant[SiteSettings]) -> list[SecretRef]:
    """Returns the credentials that the tenant shares with no other on its site."""
    kind = kind_of(tenant.site)
    shared = kind.credentials(tenant.site).secrets
    return [each for each in kind.tenant_credentials(tenant).secrets if each not in shared]


def is_some_tenants(reference: SecretRef, sites: Iterable[SiteSettings]) -> bool:
    """Says whether a tenant of these sites has its credential there, or would with some name and id."""
    return any(
        place.covers(reference)
        if isinstance(place, SecretTemplate)
        else place_of(place) == place_of(reference)
        for site in sites
        for place in kind_of(site).credentials(site).of_tenants
    )


def place_of(reference: SecretRef) -> str:
    """Returns a text that is the same for all references to one variable or path."""
    return reference.env or os.path.normpath(str(reference.file))
