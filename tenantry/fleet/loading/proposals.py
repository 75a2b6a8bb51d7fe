"""Keeps a pull request's unreviewed fleet.yaml from sending secrets to another place."""

from dataclasses import dataclass, replace
from typing import Any

from tenantry.fleet.document import Document
from tenantry.sites import kind_named

# These keys say where secrets are, who gets them, and where they are sent.
KEYS_FROM_BASE = ("state", "management", "backups", "chartRepositories", "secrets", "sops", "dnsZones")
RUNNER_KEYS_FROM_BASE = ("forge", "folder", "namespace")


@dataclass(frozen=True)
class GuardedFleetFile:
    document: Document
    # The keys that the branch changes, but whose new values a preview does not use.
    ignored: tuple[str, ...]


def guard_fleet_file(branch: Document, base: Document) -> GuardedFleetFile:
    """Returns the branch's fleet.yaml with the base's endpoints and secret references.

    Both documents must be valid.
    """
    ignored: list[str] = []

    def with_trusted_keys(
        proposed: dict[str, Any], trusted: dict[str, Any], keys: tuple[str, ...], prefix: str
    ) -> dict[str, Any]:
        ignored.extend(f"{prefix}{key}" for key in keys if proposed.get(key) != trusted.get(key))
        return {key: value for key, value in proposed.items() if key not in keys} | {
            key: trusted[key] for key in keys if key in trusted
        }

    data, base_sites = with_trusted_keys(branch.data, base.data, KEYS_FROM_BASE, ""), base.data["sites"]
    data["runner"] = with_trusted_keys(
        data.get("runner") or {}, base.data.get("runner") or {}, RUNNER_KEYS_FROM_BASE, "runner."
    )
    ignored += [f"sites.{name}" for name in data["sites"] if name not in base_sites]
    data["sites"] = {
        name: with_trusted_keys(
            site,
            base_sites[name],
            kind_named(base_sites[name]["kind"]).settings_model.connection_keys,
            f"sites.{name}.",
        )
        for name, site in data["sites"].items()
        if name in base_sites
    }
    source = None if ignored else branch.source
    return GuardedFleetFile(replace(branch, data=data, folders=base.folders, source=source), tuple(ignored))
