"""Decodes an API's lists and watch events, down to the fields by which health is judged.

Any other field is skipped without being built. That is most of a Node, and whatever a tenant pads one with.
"""

from typing import Literal, TypedDict

import msgspec

from tenantry.clients.kubernetes.objects import DRAINED_ANNOTATION

_Labels = TypedDict(
    "_Labels", {"topology.kubernetes.io/region": str, "topology.kubernetes.io/zone": str}, total=False
)
_Annotations = TypedDict("_Annotations", {DRAINED_ANNOTATION: str}, total=False)  # type: ignore[misc]
_ListMetadata = TypedDict("_ListMetadata", {"resourceVersion": str, "continue": str}, total=False)


class _Metadata(TypedDict, total=False):
    name: str
    namespace: str
    resourceVersion: str
    generation: int
    labels: _Labels
    annotations: _Annotations


class _Taint(TypedDict):
    key: str


class _Spec(TypedDict, total=False):
    providerID: str
    taints: list[_Taint]
    replicas: int


class _Condition(TypedDict, total=False):
    type: str
    status: str
    message: str


class _Status(TypedDict, total=False):
    conditions: list[_Condition]
    observedGeneration: int
    replicas: int
    updatedReplicas: int
    availableReplicas: int
    desiredNumberScheduled: int
    updatedNumberScheduled: int
    numberAvailable: int


class Item(TypedDict, total=False):
    """A Node or a workload. In an error, `status` is a text and `message` says what is wrong."""

    metadata: _Metadata
    spec: _Spec
    status: _Status | str
    message: str


class Page(TypedDict):
    metadata: _ListMetadata
    items: list[Item]


class Event(TypedDict):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Item


decode_page = msgspec.json.Decoder(Page).decode
decode_event = msgspec.json.Decoder(Event).decode
decode_item = msgspec.json.Decoder(Item).decode
