"""Turns a document into a model, or into findings that name a line and a field."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any, Generic, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tenantry.fleet.document import Document
from tenantry.fleet.findings import MAX_PER_FILE, Finding, Location
from tenantry.fleet.schema import bounded
from tenantry.fleet.suggestions import suggestion

M = TypeVar("M", bound=BaseModel)

_PLAIN_MESSAGES = {
    "missing": "is required",
    "model_type": "must have keys of its own, indented under it or as {key: value}; check the indentation",
    "dict_type": "must be a mapping, such as {NAME: ...}, with no dashes; check the indentation",
    "list_type": "must be a list, such as [a, b]",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "path_type": "must be a path",
    "too_short": "is empty; fill it in, or leave it out",
}
_OPERATOR_ONLY = (
    "only the operator may set this, in fleet.yaml, for a site or under its `tenants`; remove it here"
)


@dataclass(frozen=True)
class ValidationResult(Generic[M]):
    # The model without its invalid fields, for further checks. None if a required field is invalid.
    model: M | None
    findings: list[Finding]
    left_out: frozenset[Location] = frozenset()


def validate(
    model: type[M], document: Document, data: Any, prefix: Location = (), operator_keys: Collection[str] = ()
) -> ValidationResult[M]:
    """Validates the data at `prefix` in a document.

    `operator_keys` are the keys that belong in fleet.yaml. It stops at one finding more than a file shows.
    """
    progress = bounded.Progress()
    context = {"folders": document.folders or (document.file.parent,), bounded.CONTEXT_KEY: progress}
    try:
        return ValidationResult(model.model_validate(data, context=context), [])
    except ValidationError as error:
        found = error.errors(include_url=False, include_context=False, include_input=False)
    details = [each for each in found if each["type"] != bounded.SKIPPED][: MAX_PER_FILE + 1]
    findings = [
        document.finding((*prefix, *_location(each)), _message(model, each, operator_keys))
        for each in details
    ]
    if len(details) < len(found) or len(details) > MAX_PER_FILE:
        return ValidationResult(None, findings)
    left_out = frozenset(
        tuple(takewhile(lambda step: isinstance(step, str), _location(each))) for each in details
    )
    progress.errors = 0
    try:
        return ValidationResult(
            model.model_validate(_without(data, left_out), context=context), findings, left_out
        )
    except ValidationError:
        return ValidationResult(None, findings)


@cache
def keys_within(annotation: Any) -> frozenset[str]:
    """Returns the keys of every model in a type, at any depth."""
    return frozenset(_walk_keys(annotation))


def _walk_keys(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for field in annotation.model_fields.values():
            yield str(field.alias)
            yield from _walk_keys(field.annotation)
    for inner in get_args(annotation):
        yield from _walk_keys(inner)


def _without(data: Any, locations: Collection[Location]) -> Any:
    """Returns a copy of the data without the fields at these locations."""
    if not (locations and isinstance(data, dict)):
        return data
    below = defaultdict(set)
    for location in filter(None, locations):
        below[location[0]].add(location[1:])
    return {key: _without(value, below[key]) for key, value in data.items() if () not in below[key]}


def _location(detail: ErrorDetails) -> Location:
    # Pydantic marks an error in a key by this last step.
    is_in_a_key = detail["loc"][-1:] == ("[key]",) and detail["type"] != "extra_forbidden"
    return detail["loc"][:-1] if is_in_a_key else detail["loc"]


def _message(model: type[BaseModel], detail: ErrorDetails, operator_keys: Collection[str]) -> str:
    if detail["type"] != "extra_forbidden":
        plain = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
        return _PLAIN_MESSAGES.get(detail["type"], plain)
    key, known = str(detail["loc"][-1]), _keys_at(model, detail["loc"][:-1])
    is_plural_typo = any(key in (f"{each}s", each.removesuffix("s")) for each in known)
    if parents := [name for name, inner in known.items() if key in keys_within(inner) and not is_plural_typo]:
        return f"unknown key here; it belongs under `{'` or `'.join(parents)}`"
    return (
        _OPERATOR_ONLY
        if key in operator_keys and not is_plural_typo
        else f"unknown key; {suggestion(key, known)}"
    )


def _keys_at(model: type[BaseModel], location: Location) -> dict[str, Any]:
    """Returns the keys that are allowed at a location, with the type of each."""
    steps = iter(location)
    while True:
        fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
        step = next(steps, None)
        if step is None:
            return fields
        annotation: Any = fields[str(step)]
        while arguments := [each for each in get_args(annotation) if each is not type(None)]:
            is_annotated = hasattr(annotation, "__metadata__")
            if not is_annotated and get_origin(annotation) in (dict, list):
                next(steps)  # the key or index
            annotation = arguments[0] if is_annotated else arguments[-1]
        model = annotation
