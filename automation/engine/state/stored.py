"""What a tenant's stack holds. It is read from the resources, since a failed run leaves no outputs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.fleet.health.readiness import ExpectedNode


@dataclass(frozen=True)
class StoredStack:
    resources: list[dict[str, Any]] = field(default_factory=list, repr=False)
    # The operations that had begun and not ended.
    pending: list[dict[str, Any]] = field(default_factory=list, repr=False)
    exists: bool = False
    # Only after a run: `State.stamp_of`, if nothing was pending then.
    clean_stamp: str = ""

    @classmethod
    def of(cls, deployment: dict[str, Any] | None) -> Self:
        found = deployment or {}
        return cls(found.get("resources") or [], found.get("pending_operations") or [], exists=True)

    @property
    def own_urn(self) -> str:
        return str(self.resources[0]["urn"])

    @property
    def site_record(self) -> str:
        """Its copy of the site's record of the tenant. Empty if it has none."""
        return next(self._every_output("ledger"), "")

    @property
    def expires(self) -> datetime | None:
        """When the first of its client certificates does."""
        return min(map(datetime.fromisoformat, self._every_output("expires")), default=None)

    @property
    def is_empty(self) -> bool:
        return not any(each["custom"] and not each["type"].startswith("pulumi:") for each in self.resources)

    @property
    def site(self) -> str | None:
        return self._outputs("Secrets", "secrets").get("site")

    @property
    def ca(self) -> str | None:
        return self._outputs("Secrets", "secrets").get("fingerprint")

    @property
    def secrets(self) -> ClusterSecrets | None:
        bundle = self._outputs("Secrets", "secrets").get("bundle")
        return ClusterSecrets(json.loads(bundle["plaintext"])) if bundle else None

    @property
    def control_plane(self) -> dict[str, str]:
        """The address of each node that is in it, or may be."""
        entries = self._outputs("Rollout", "nodes").get("nodes", {}) | self._outputs("Roster", "nodes").get(
            "entries", {}
        )
        return {
            name: each["spec"]["address"]
            for name, each in sorted(entries.items(), key=lambda pair: not pair[1]["wanted"])
            if each["spec"]["control_plane"]
        }

    @property
    def endpoint(self) -> str:
        return str(self._outputs("Kubeconfig", "admin").get("endpoint", ""))

    @property
    def nodes(self) -> list[ExpectedNode]:
        """Empty until the cluster has been bootstrapped."""
        return _wanted(self._outputs("Rollout", "nodes").get("nodes", {}))

    @property
    def intended_nodes(self) -> list[ExpectedNode]:
        """Those of the last run, even if it failed."""
        return _wanted(self._outputs("Roster", "nodes").get("entries", {}))

    @property
    def tokens(self) -> dict[str, str]:
        """The secret of each of the controllers' tokens, by the token's id."""
        values = (each["outputs"]["value"] for each in self.resources if each["type"].endswith(":Token"))
        return dict(json.loads(value["plaintext"]).split("=", 1) for value in values)

    def admin_credential(self, kind: str) -> str | None:
        secret = self._outputs(kind, "admin").get("content")
        return json.loads(secret["plaintext"]) if secret else None

    def made_by_site_plugins(self) -> list[str]:
        others = ("pulumi:", "kubernetes:", "tenantry:")
        return [each["urn"] for each in self.resources if not each["type"].startswith(others)]

    @property
    def machines(self) -> dict[str, str]:
        """The node that each of a machine's resources belongs to, by URN."""
        urns = (each["urn"] for each in self.resources)
        return {urn: urn.rpartition("::")[2] for urn in urns if "NodePool$" in urn}

    def kubernetes_objects(self) -> list[str]:
        """Each before those that it depends on."""
        return [each["urn"] for each in reversed(self.resources) if each["type"].startswith("kubernetes:")]

    def _every_output(self, name: str) -> Iterator[str]:
        own = (each.get("outputs", {}) for each in self.resources if each["type"].startswith("tenantry:"))
        return (outputs[name] for outputs in own if outputs.get(name))

    def _outputs(self, kind: str, name: str) -> dict[str, Any]:
        found = (each for each in self.resources if each["urn"].endswith(f"$tenantry:talos:{kind}::{name}"))
        return next((each.get("outputs", {}) for each in found), {})


def _wanted(entries: dict[str, Any]) -> list[ExpectedNode]:
    specs = {name: entry["spec"] for name, entry in sorted(entries.items()) if entry["wanted"]}
    return [
        ExpectedNode(name, spec["address"], spec["under_ccm"], spec["control_plane"])
        for name, spec in specs.items()
    ]
