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
        data = dict(proposed)
        for key, _, inner in (each.partition(".*.") for each in keys):
            theirs, ours = data.get(key), trusted.get(key)
            if inner:
                # Only this key of each entry, as in tenants.*.token.
                theirs, ours = theirs or {}, ours or {}
                entries = {
                    name: with_trusted_keys(
                        theirs.get(name) or {}, ours.get(name) or {}, (inner,), f"{prefix}{key}.{name}."
                    )
                    for name in {**theirs, **ours}
                }
                data[key] = {name: entry for name, entry in entries.items() if entry or name in theirs}
                continue
            if theirs != ours:
                ignored.append(f"{prefix}{key}")
            data.pop(key, None)
            if key in trusted:
                data[key] = ours
        return data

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
