"""Digests of a tenant's files and settings, which show whether it has changed.

The controller's records store them, so the same input must always give the same digest.
"""

import hashlib
import json
from typing import Any

from pydantic import BaseModel

from tenantry.fleet.loading.json_pieces import json_pieces
from tenantry.fleet.plan import installations
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant, cached_per_tenant
from tenantry.sites import kind_of


def files_digest(tenant: Tenant[SiteSettings]) -> str:
    """Returns a digest of the bytes of the tenant's file and of fleet.yaml."""
    return digest([tenant.document.source, tenant.fleet_document.source])


def tenants_differ(one: Tenant[SiteSettings], other: Tenant[SiteSettings]) -> bool:
    """Says whether two versions of a tenant would get different resources."""
    same_files = one.document.has_same_source_as(other.document) and one.fleet_document.has_same_source_as(
        other.fleet_document
    )
    return not same_files and fingerprint(one) != fingerprint(other)


@cached_per_tenant
def fingerprint(tenant: Tenant[SiteSettings]) -> str:
    """Returns a digest of all that the files say about the tenant.

    Two versions with the same fingerprint get the same resources.
    """
    inputs = [tenant.spec, tenant.settings, tenant.has_ccm, kind_of(tenant.site).inputs(tenant)]
    settings, repositories = tenant.settings, installations.repositories(tenant)
    used = ["cilium" if settings.cni == "cilium" else "", "metallb" if settings.load_balancer else ""]
    used += [each.repository or "" for each in settings.add_ons.values()]
    # The order of the add-ons counts.
    return _digest_for(tenant, [inputs, list(settings.add_ons), [repositories.get(name) for name in used]])


@cached_per_tenant
def own_fingerprint(tenant: Tenant[SiteSettings]) -> str:
    """Returns a digest of the settings in the tenant's own file."""
    return _digest_for(tenant, tenant.spec)


def digest(value: object) -> str:
    """Returns a short hash of any value that is made of models and JSON types."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_to_json).encode()).hexdigest()[:32]


def _digest_for(tenant: Tenant[SiteSettings], value: object) -> str:
    """Returns the same as `digest`, without holding the whole text if aliases may have made it very long."""
    if not (tenant.document.has_aliases or tenant.fleet_document.has_aliases):
        return digest(value)
    whole = hashlib.sha256()
    for piece in json_pieces(value, _to_json):
        whole.update(piece)
    return whole.hexdigest()[:32]


def _to_json(value: Any) -> Any:
    return vars(value) if isinstance(value, BaseModel) else str(value)
