"""The three edits of a machine config that replace a CA. Nothing here does I/O.

Every node has made one edit before any makes the next, so all nodes trust each other at all times.
"""

import json
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import yaml

from tenantry.clients.talos.pki import KUBERNETES, TALOS, ClusterSecrets
from tenantry.fleet.document import LOADER

# The section of a config that holds each CA.
_SECTIONS = {TALOS: "machine", KUBERNETES: "cluster"}


class Phase(IntEnum):
    NOT_BEGUN = 0
    # The old CA still issues.
    ACCEPTS_NEW = 1
    # The old CA is still accepted.
    ISSUES_NEW = 2
    DONE = 3


@dataclass(frozen=True, repr=False)
class LiveConfig:
    """The config that a node runs with."""

    text: str

    @property
    def is_control_plane(self) -> bool:
        return bool(self._settings["machine"]["type"] != "worker")

    def issuer(self, authority: str) -> str:
        return str((self._section(authority).get("ca") or {}).get("crt"))

    def accepted(self, authority: str) -> list[str]:
        return [each["crt"] for each in self._section(authority).get("acceptedCAs") or ()]

    def phase(self, authority: str, old: ClusterSecrets, new: ClusterSecrets) -> Phase:
        old_crt, new_crt = old.authority(authority).crt, new.authority(authority).crt
        if self.issuer(authority) == new_crt:
            return Phase.ISSUES_NEW if old_crt in self.accepted(authority) else Phase.DONE
        return Phase.ACCEPTS_NEW if new_crt in self.accepted(authority) else Phase.NOT_BEGUN

    def at(self, phase: Phase, authority: str, old: ClusterSecrets, new: ClusterSecrets) -> str:
        """Returns the config in a later phase. Any other CA that it accepts stays."""
        pair = old.authority(authority), new.authority(authority)
        issuer, other = pair if phase is Phase.ACCEPTS_NEW else reversed(pair)
        accepted = [each for each in self.accepted(authority) if each not in (issuer.crt, other.crt)]
        accepted += [] if phase is Phase.DONE else [other.crt]
        fields: dict[str, Any] = {
            "ca": {"crt": issuer.crt, "key": issuer.key if self.is_control_plane else ""}
        }
        if accepted:
            fields["acceptedCAs"] = [{"crt": each} for each in accepted]
        # Nodes keep each value's spelling. Talos and PyYAML read `off` and `0o644` differently.
        documents = [
            each for each in yaml.compose_all(self.text, LOADER) if isinstance(each, yaml.MappingNode)
        ]
        (replacement,) = yaml.compose_all(json.dumps(fields), LOADER)
        for key, section in (entry for each in documents if _is_main(each) for entry in each.value):
            if key.value == _SECTIONS[authority]:
                kept = [entry for entry in section.value if entry[0].value not in ("ca", "acceptedCAs")]
                section.value = [*kept, *replacement.value]
        return str(yaml.serialize_all(documents, allow_unicode=True, width=2**20))

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return dict(next(each for each in yaml.load_all(self.text, LOADER) if each and "kind" not in each))

    def _section(self, authority: str) -> dict[str, Any]:
        return dict(self._settings.get(_SECTIONS[authority]) or {})


def _is_main(document: yaml.MappingNode) -> bool:
    return all(key.value != "kind" for key, _ in document.value)
