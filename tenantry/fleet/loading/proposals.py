"""A fleet as a branch would have it, which nobody has reviewed yet, beside the one that is in force."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

from tenantry.fleet.document import Document
from tenantry.fleet.plan import installations
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant, cached_per_tenant
from tenantry.sites import kind_named, kind_of

# These say where secrets are, and where they are sent.
_OF_THE_BASE = ("state", "management", "backups", "chartRepositories")


@dataclass(frozen=True)
class Guarded:
    document: Document
    # What the branch changes, but a preview does not use.
    ignored: tuple[str, ...]


def guarded(branch: Document, base: Document) -> Guarded:
    """The branch's fleet.yaml with the base's endpoints and secret references. Both are valid."""
    ignored: list[str] = []

    def overlaid(
        own: dict[str, Any], trusted: dict[str, Any], keys: tuple[str, ...], at: str
    ) -> dict[str, Any]:
        ignored.extend(f"{at}{key}" for key in keys if own.get(key) != trusted.get(key))
        return {key: value for key, value in own.items() if key not in keys} | {
            key: trusted[key] for key in keys if key in trusted
        }

    data, known = overlaid(branch.data, base.data, _OF_THE_BASE, ""), base.data["sites"]
    data["runner"] = overlaid(
        data.get("runner") or {}, base.data.get("runner") or {}, ("forge", "folder", "namespace"), "runner."
    )
    ignored += [f"sites.{name}" for name in data["sites"] if name not in known]
    data["sites"] = {
        name: overlaid(
            site,
            known[name],
            kind_named(known[name]["kind"]).settings_model.connection_keys,
            f"sites.{name}.",
        )
        for name, site in data["sites"].items()
        if name in known
    }
    source = None if ignored else branch.source
    return Guarded(replace(branch, data=data, folders=base.folders, source=source), tuple(ignored))


def digest_of_the_files(tenant: Tenant[SiteSettings]) -> str:
    return digest([tenant.document.source, tenant.fleet_document.source])


def differ(one: Tenant[SiteSettings], other: Tenant[SiteSettings]) -> bool:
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
