"""What it takes to apply an object that Talos has created."""

from typing import Any, NamedTuple

from lightkube import ApiError, LoadResourceError
from lightkube.core.resource import Resource
from lightkube.core.resource_registry import resource_registry

from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.fleet.schema.add_ons import merged

FIELD_MANAGER = "talos"


class NotApplied(NamedTuple):
    name: str
    # Empty if only its kind or its namespace is missing. Talos creates it once they are there.
    refusal: str = ""


def name_of(manifest: Json) -> str:
    metadata = manifest.get("metadata") or {}
    path = "/".join(str(metadata[part]) for part in ("namespace", "name") if metadata.get(part))
    return one_line(f"{manifest.get('kind')} {path}")


def class_of(manifest: Json) -> Any:
    """Returns lightkube's class for the object's kind, or None if it knows none."""
    try:
        found: Any = resource_registry.load(str(manifest.get("apiVersion")), str(manifest.get("kind")))
    except (LoadResourceError, ValueError):
        return None
    return found if isinstance(found, type) and issubclass(found, Resource) else None


def is_refusal(error: ApiError) -> bool:
    """Says whether the object itself is at fault. The API calls an unknown field an error of its own."""
    return error.status.code in (400, 403, 405, 422) or "typed patch object" in (error.status.message or "")


def as_if_applied(managed_fields: list[Json]) -> list[Json] | None:
    """Returns the managed fields with those that Talos created counted as applied, or None if they are.

    An apply removes a field only if the same manager has applied it, and creating it does not count.
    """
    own = [
        each
        for each in managed_fields
        if each.get("manager") == FIELD_MANAGER and not each.get("subresource")
    ]
    if all(each["operation"] == "Apply" for each in own):
        return None
    fields: Json = {}
    for each in own:
        fields = merged(fields, each.get("fieldsV1", {}))
    others = [each for each in managed_fields if each not in own]
    return [*others, {**own[0], "operation": "Apply", "fieldsV1": fields}]
