"""What a tenant's stack holds. It is read from the resources, since a failed run leaves no outputs."""

import json
from dataclasses import dataclass, field
from typing import Any

from fleet.readiness import ExpectedNode


@dataclass(frozen=True)
class StoredStack:
    resources: list[dict[str, Any]] = field(repr=False)

    @property
    def is_empty(self) -> bool:
        return not any(each["custom"] and not each["type"].startswith("pulumi:") for each in self.resources)

    @property
    def endpoint(self) -> str:
        return str(self._outputs("Kubeconfig", "admin").get("endpoint", ""))

    @property
    def nodes(self) -> list[ExpectedNode]:
        """Empty until the cluster has been bootstrapped."""
        specs = self._outputs("Rollout", "nodes").get("nodes", {})
        return [
            ExpectedNode(name, spec["address"], spec["under_ccm"]) for name, spec in sorted(specs.items())
        ]

    def admin_credential(self, kind: str) -> str | None:
        secret = self._outputs(kind, "admin").get("content")
        return json.loads(secret["plaintext"]) if secret else None

    def made_by_site_plugins(self) -> list[str]:
        others = ("pulumi:", "kubernetes:", "tenantry:")
        return [each["urn"] for each in self.resources if not each["type"].startswith(others)]

    def _outputs(self, kind: str, name: str) -> dict[str, Any]:
        found = (each for each in self.resources if each["urn"].endswith(f"$tenantry:talos:{kind}::{name}"))
        return next((each.get("outputs", {}) for each in found), {})
