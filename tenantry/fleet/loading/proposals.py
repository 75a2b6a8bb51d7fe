"""A fleet as a branch would have it, which nobody has reviewed yet, beside the one that is in force."""

from dataclasses import dataclass, replace
from typing import Any

from tenantry.fleet.document import Document
from tenantry.sites import kind_named

# These say where secrets are, and where they are sent.
_OF_THE_BASE = ("state", "management", "backups", "chartRepositories")


@dataclass(frozen=True)
class GuardedFleetFile:
    document: Document
    # What the branch changes, but a preview does not use.
    ignored: tuple[str, ...]


def guard_fleet_file(branch: Document, base: Document) -> GuardedFleetFile:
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
    return GuardedFleetFile(replace(branch, data=data, folders=base.folders, source=source), tuple(ignored))
