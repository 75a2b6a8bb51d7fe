"""Digests of a tenant's files and settings, which show whether it has changed.

The controller's records store them, so the same input must always give the same digest.
"""

import hashlib
import json
from functools import cache
from typing import Any

from pydantic import BaseModel

from tenantry.fleet.loading.json_pieces import json_pieces
from tenantry.fleet.plan import installations
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant, cached_per_tenant
from tenantry.sites import kind_of

_NODE_FIELDS = "count cpu memory disk labels annotations taints patches addresses"
# The first release counted these even at their defaults. Any other field counts only where it is used, so
# that a new field does not look like an edit of every tenant's file, which would skip the waves.
_ALWAYS_COUNTED = {
    model: frozenset(fields.split())
    for model, fields in {
        "TenantFile": "talos kubernetes pod_subnet service_subnet ccm csi dns ntp proxy registry_mirrors "
        "extensions cni cilium load_balancer metallb add_ons access rotation patches api_version id site "
        "control_plane pools retired quota endpoint_names firewall",
        "Proxy": "http https no_proxy",
        "BuiltIn": "version values",
        "AddOn": "repository chart version values manifests namespace",
        "Access": "admins oidc",
        "Admin": "user group",
        "Oidc": "issuer client_id username_claim groups_claim scopes",
        "ControlPlane": f"{_NODE_FIELDS} schedulable",
        "Pool": f"{_NODE_FIELDS} max_unavailable",
        "Taint": "key value effect",
        "Quota": "cpu memory disk",
        "Openings": "ingress egress",
        "Opening": "cidr ports protocol",
    }.items()
}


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
    if not isinstance(value, BaseModel):
        return str(value)
    unused = _uncounted_defaults(type(value))
    fields = ((name, getattr(value, name)) for name in type(value).model_fields)
    return {name: each for name, each in fields if name not in unused or each != unused[name]}


@cache
def _uncounted_defaults(model: type[BaseModel]) -> dict[str, Any]:
    """Returns the default of each field that is left out of a digest while it has that value."""
    return {
        name: field.get_default(call_default_factory=True)
        for name, field in model.model_fields.items()
        if not (field.is_required() or name in _ALWAYS_COUNTED.get(model.__name__, ()))
    }
