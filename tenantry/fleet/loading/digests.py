"""Digests of a tenant's files and settings, by which a change is noticed. Stored records hold them."""

import hashlib
import json
from typing import Any

from tenantry.fleet.plan import installations
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant, cached_per_tenant
from tenantry.sites import kind_of


def files_digest(tenant: Tenant[SiteSettings]) -> str:
    return digest([tenant.document.source, tenant.fleet_document.source])


def tenants_differ(one: Tenant[SiteSettings], other: Tenant[SiteSettings]) -> bool:
    same_files = one.document.says_the_same_as(other.document) and one.fleet_document.says_the_same_as(
        other.fleet_document
    )
    return not same_files and fingerprint(one) != fingerprint(other)


@cached_per_tenant
def fingerprint(tenant: Tenant[SiteSettings]) -> str:
    """Of all that the files say about it. Two tenants with the same one get the same resources."""
    inputs = [tenant.spec, tenant.settings, tenant.has_ccm, kind_of(tenant.site).inputs(tenant)]
    settings, known = tenant.settings, installations.repositories(tenant)
    used = ["cilium" * (settings.cni == "cilium"), "metallb" * settings.load_balancer]
    used += [each.repository or "" for each in settings.add_ons.values()]
    # The order of the add-ons counts.
    return digest([inputs, list(settings.add_ons), [known.get(name) for name in used]])


@cached_per_tenant
def own_fingerprint(tenant: Tenant[SiteSettings]) -> str:
    """Of its own file alone."""
    return digest(tenant.spec)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()[:32]


def _plain(value: Any) -> Any:
    return dict(value) if hasattr(value, "model_fields_set") else str(value)
