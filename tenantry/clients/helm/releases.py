"""Finds the records and the objects of Helm releases in a cluster."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tenantry.clients.helm.records import Record
from tenantry.clients.kubernetes.objects import Json
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.plan.manifests import MANAGED_BY_LABEL
from tenantry.fleet.schema.add_ons import ADD_ON_NAME_PATTERN

_NAME, _NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"


class ReleaseId(NamedTuple):
    namespace: str
    name: str

    @property
    def marks(self) -> Json:
        """The metadata by which Helm knows an object as this release's."""
        return {
            "labels": {MANAGED_BY_LABEL: "Helm"},
            "annotations": {_NAME: self.name, _NAMESPACE: self.namespace},
        }


def owner_of(live: Json) -> ReleaseId | None:
    annotations = live["metadata"].get("annotations", {})
    return ReleaseId(annotations.get(_NAMESPACE, ""), annotations[_NAME]) if _NAME in annotations else None


def managed_objects(api: PlainObjects, version: str, kind: str) -> Iterator[Json]:
    """Yields the objects of a kind that belong to any release."""
    return api.objects(version, kind, labelSelector=f"{MANAGED_BY_LABEL}=Helm")


def records_of(api: PlainObjects, release: ReleaseId) -> list[Record]:
    """Returns the records that Helm may still act on: the deployed one, and any failed or pending."""
    if not re.fullmatch(ADD_ON_NAME_PATTERN, release.name):
        return []  # an annotation can name anything
    selector = f"owner=helm,name={release.name},status!=superseded"
    return list(
        filter(None, map(Record.of, api.objects("v1", "Secret", release.namespace, labelSelector=selector)))
    )


def rewrite(api: PlainObjects, record: Record, edited: Record) -> None:
    """Stores a record if it was edited. With its version, a write that Helm makes meanwhile is not lost."""
    if edited.content != record.content:
        change = {
            "metadata": {"resourceVersion": record.metadata["resourceVersion"]},
            "data": edited.as_secret_data(),
        }
        api.patch({"apiVersion": "v1", "kind": "Secret", "metadata": record.metadata}, change)
