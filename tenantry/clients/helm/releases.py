"""Finds the records and the objects of Helm releases in a cluster."""

import heapq
import re
from collections.abc import Iterator
from typing import NamedTuple

from tenantry.clients.helm.records import RELEASE_NAME, RELEASE_NAMESPACE, Record
from tenantry.clients.kubernetes.objects import Json
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.plan.manifests import MANAGED_BY_LABEL, Manifest
from tenantry.fleet.schema.add_ons import ADD_ON_NAME_PATTERN, merged

_MOST_RECORDS = 3


class ReleaseId(NamedTuple):
    namespace: str
    name: str

    @property
    def marks(self) -> Json:
        """The metadata by which Helm knows an object as this release's."""
        return {
            "labels": {MANAGED_BY_LABEL: "Helm"},
            "annotations": {RELEASE_NAME: self.name, RELEASE_NAMESPACE: self.namespace},
        }

    def owning(self, manifest: Manifest) -> Json:
        """Returns the manifest as Helm applies it: with the marks, and in this namespace if it names none."""
        place = {"namespace": manifest["metadata"].get("namespace") or self.namespace}
        return merged(manifest, {"metadata": self.marks | place})


def owner_of(live: Json) -> ReleaseId | None:
    annotations = live["metadata"].get("annotations", {})
    return (
        ReleaseId(annotations.get(RELEASE_NAMESPACE, ""), annotations[RELEASE_NAME])
        if RELEASE_NAME in annotations
        else None
    )


def managed_objects(api: PlainObjects, version: str, kind: str) -> Iterator[Json]:
    """Yields the objects of a kind that belong to any release."""
    return api.objects(version, kind, labelSelector=f"{MANAGED_BY_LABEL}=Helm")


def records_of(api: PlainObjects, release: ReleaseId) -> list[Record]:
    """Returns the records that Helm may still act on: the deployed one, and the newest of the others."""

    def rank(secret: Json) -> tuple[bool, str]:
        labels = secret["metadata"]["labels"]
        return labels.get("status") == "deployed", labels.get("version", "").zfill(10)

    if not re.fullmatch(ADD_ON_NAME_PATTERN, release.name):
        return []  # an annotation can name anything
    selector = f"owner=helm,name={release.name},status!=superseded"
    secrets = api.objects("v1", "Secret", release.namespace, labelSelector=selector)
    return list(filter(None, map(Record.of, heapq.nlargest(_MOST_RECORDS, secrets, key=rank))))


def rewrite(api: PlainObjects, record: Record, edited: Record) -> None:
    """Stores a record if it was edited. With its version, a write that Helm makes meanwhile is not lost."""
    if edited.content != record.content:
        change = {
            "metadata": {"resourceVersion": record.metadata["resourceVersion"]},
            "data": edited.as_secret_data(),
        }
        api.patch({"apiVersion": "v1", "kind": "Secret", "metadata": record.metadata}, change)
