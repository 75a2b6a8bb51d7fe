"""Compares the objects that a hosted cluster is bootstrapped with to those that it has."""

import json
from collections.abc import Iterable

from tenantry.clients.kubernetes import manifests
from tenantry.clients.kubernetes.objects import Json
from tenantry.clients.kubernetes.plain_objects import PlainObjects


class BootstrapObjects(PlainObjects):
    def drifted(self, objects: Iterable[Json]) -> list[str]:
        """Names those that are missing, or that an apply would change. It writes nothing."""
        return [manifests.name_of(each) for each in objects if self._has_drifted(each)]

    def _has_drifted(self, manifest: Json) -> bool:
        if (live := self.get(manifest)) is None:
            return True
        # Only the server knows its defaults, and how it spells each value.
        with self._request(f"compare {manifests.name_of(manifest)}"):
            applied = self._send(
                "PATCH",
                self._path(manifest),
                params={"fieldManager": manifests.FIELD_MANAGER, "force": "true", "dryRun": "All"},
                headers={"Content-Type": "application/apply-patch+yaml"},
                content=json.dumps(manifest),
            )
        return applied is None or _settings(applied) != _settings(live)


def _settings(found: Json) -> Json:
    """Leaves out what a controller may change between two requests."""
    labels = found["metadata"].get("labels")
    return {key: each for key, each in found.items() if key != "status"} | {"metadata": labels}
