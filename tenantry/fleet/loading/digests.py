"""Digests of a tenant's files and settings, which show whether it has changed.

The controller's records store them, so the same input must always give the same digest.
"""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from tenantry.fleet.document import LOADER
from tenantry.fleet.loading.json_pieces import json_pieces
from tenantry.fleet.loading.kubernetes_yaml import json_as_yaml
from tenantry.fleet.loading.layout import FILES, PROFILES, SHARED, entries_in
from tenantry.fleet.loading.regular_files import read_limited, yaml_files_in
from tenantry.fleet.plan import installations
from tenantry.fleet.schema.hosting import LargestServer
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
    """Returns a digest of the bytes of every file that the tenant is read from."""
    return digest(_sources(tenant))


def tenants_differ(one: Tenant[SiteSettings], other: Tenant[SiteSettings]) -> bool:
    """Says whether two versions of a tenant would get different resources."""
    were_parsed = one.document.source is not None and one.fleet_document.source is not None
    same_files = were_parsed and _sources(one) == _sources(other)
    return not same_files and fingerprint(one) != fingerprint(other)


@cached_per_tenant
def fingerprint(tenant: Tenant[SiteSettings]) -> str:
    """Returns a digest of all that the files say about the tenant.

    Two versions with the same fingerprint get the same resources.
    """
    inputs: list[object] = [tenant.spec, tenant.settings, tenant.has_ccm, kind_of(tenant.site).inputs(tenant)]
    settings, repositories = tenant.settings, installations.repositories(tenant)
    used = ["cilium" if settings.cni == "cilium" else "", "metallb" if settings.load_balancer else ""]
    used += [each.repository or "" for each in settings.add_ons.values()]
    logins = [
        each.login for name in used if (each := tenant.fleet.chart_repositories.get(name)) and each.login
    ]
    inputs += [*logins, *_ciphertext(tenant)]
    inputs += [(zone.connection(name), zone.ttl) for name, zone in tenant.dns_zones.items()]
    if tenant.is_hosted:
        inputs.append(_own_hosting(tenant))
    if tenant.is_host:
        inputs.append("host")
    if autoscaler := tenant.autoscaler:
        # The tags of other minors do not reach it.
        inputs += [autoscaler.model_copy(update={"tags": {}}), autoscaler.image_for(settings.kubernetes)]
    # The order of the add-ons counts.
    return _digest_for(tenant, [inputs, list(settings.add_ons), [repositories.get(name) for name in used]])


@cached_per_tenant
def own_fingerprint(tenant: Tenant[SiteSettings]) -> str:
    """Returns a digest of what the tenant's own files say.

    A change that leaves it alone, such as a profile's, is fleet-wide and waits for a wave.
    """
    document = tenant.document
    own: object = tenant.spec
    if any(part.is_shared for part in document.parts):
        sources = [document.source or b"", *(part.source for part in document.parts if not part.is_shared)]
        own = list(map(_tokens, sources))
    return _digest_for(tenant, [own, ciphertext] if (ciphertext := _ciphertext(tenant)) else own)


def shared_files_digest(folder: Path) -> str:
    """Returns a digest of a fleet's profiles and shared files.

    Those that no tenant uses count too, so that no tenant's edit can change it.
    """
    profiles = yaml_files_in(folder / PROFILES).values()
    paths = [*(path for each in profiles for path in each), *(entries_in(folder / FILES / SHARED) or ())]
    return digest([(path.relative_to(folder), _content_digest(path)) for path in paths])


def digest(value: object) -> str:
    """Returns a short hash of any value that is made of models and JSON types."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_to_json).encode()).hexdigest()[:32]


def _own_hosting(tenant: Tenant[SiteSettings]) -> list[object]:
    """Returns the hosting settings that reach this tenant's resources. Others' grants are not among them."""
    hosting, oidc = tenant.hosting, tenant.settings.access.oidc
    issuer = hosting.issuer_for(tenant.name, oidc.issuer) if oidc else None
    grants = {"tenants": "all", "most": LargestServer(), "addresses": {}, "oidc_issuers": []}
    others = {**grants, "management_tenant": None}
    granted = issuer and [issuer.networks, issuer.certificate_authority]
    return [hosting.model_copy(update=others), hosting.addresses.get(tenant.name), granted]


def _sources(tenant: Tenant[SiteSettings]) -> list[object]:
    documents = (tenant.document, tenant.fleet_document)
    return [*((each.source, each.parts) for each in documents), *_ciphertext(tenant)]


def _ciphertext(tenant: Tenant[SiteSettings]) -> list[bytes | None]:
    return [tenant.secrets_document.source] if tenant.secrets_document else []


def _tokens(source: bytes) -> list[object]:
    """Returns a valid YAML or JSON text without its comments and its layout."""
    return [
        (
            type(event).__name__,
            bool(getattr(event, "style", None)),
            *(getattr(event, each, None) for each in ("value", "anchor", "tag")),
        )
        for event in yaml.parse(json_as_yaml(source), Loader=LOADER)
    ]


def _content_digest(path: Path) -> str:
    try:
        return str(path.readlink()) if path.is_symlink() else hashlib.sha256(read_limited(path)).hexdigest()
    except OSError:
        return ""  # a folder, or a file that fails whichever tenant uses it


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
