"""Turns a document into a model, or into findings that name a line and a field."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any, Generic, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tenantry.fleet.document import Document
from tenantry.fleet.findings import MAX_PER_FILE, Finding, Location
from tenantry.fleet.loading.layout import EXTENDS
from tenantry.fleet.schema import bounded
from tenantry.fleet.schema.hardware import Hardware
from tenantry.fleet.schema.tenant_file import TenantFile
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
_MAX_LISTED_PATHS = 4


@dataclass(frozen=True)
class ValidationResult(Generic[M]):
    # The model without its invalid fields, for further checks. None if a required field is invalid.
    model: M | None
    findings: list[Finding]
    left_out: frozenset[Location] = frozenset()


def validate(
    model: type[M],
    document: Document,
    data: Any,
    prefix: Location = (),
    elsewhere: Callable[[str], str | None] = lambda _: None,
    unavailable: Collection[str] = (),
) -> ValidationResult[M]:
    """Validates the data at `prefix` in a document.

    `elsewhere` explains a key that belongs in another file. `unavailable` are the keys of `Hardware` that no
    hint may offer. It stops at one finding more than a file shows.
    """
    progress = bounded.Progress()
    context = {"folders": document.folders or (document.file.parent,), bounded.CONTEXT_KEY: progress}
    try:
        return ValidationResult(model.model_validate(data, context=context), [])
    except ValidationError as error:
        found = error.errors(include_url=False, include_context=False, include_input=False)
    details = [each for each in found if each["type"] != bounded.SKIPPED][: MAX_PER_FILE + 1]
    findings = [
        document.finding((*prefix, *_location(each)), _message(model, each, elsewhere, unavailable))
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


def keys_within(annotation: Any) -> frozenset[str]:
    """Returns the keys of every model in a type, at any depth."""
    return frozenset(key_paths(annotation))


@cache
def key_paths(annotation: Any) -> dict[str, list[str]]:
    """Returns the places in a type that take each key, such as `pools.NAME.count` for `count`."""
    found = defaultdict(list)
    for key, path in _walk_keys(annotation, ""):
        found[key].append(path.removeprefix("."))
    return dict(found)


def listed(paths: list[str]) -> str:
    """Offers some places for a key, the shallowest first."""
    ordered = sorted(dict.fromkeys(paths), key=lambda path: path.count("."))
    return " or ".join(f"`{path}`" for path in ordered[:_MAX_LISTED_PATHS])


def _walk_keys(annotation: Any, above: str) -> Iterator[tuple[str, str]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for field in annotation.model_fields.values():
            yield str(field.alias), f"{above}.{field.alias}"
            yield from _walk_keys(field.annotation, f"{above}.{field.alias}")
    step = {dict: ".NAME", list: "[]"}.get(get_origin(annotation), "")
    for inner in get_args(annotation):
        yield from _walk_keys(inner, above + step)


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


def _message(
    model: type[BaseModel],
    detail: ErrorDetails,
    elsewhere: Callable[[str], str | None],
    unavailable: Collection[str],
) -> str:
    if detail["type"] != "extra_forbidden":
        plain = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
        return _PLAIN_MESSAGES.get(detail["type"], plain)
    key, above = str(detail["loc"][-1]), detail["loc"][:-1]
    inner = _model_at(model, above)
    known = [str(field.alias) for field in inner.model_fields.values()]
    known += [EXTENDS] if inner is TenantFile else []
    known = [each for each in known if not (issubclass(inner, Hardware) and each in unavailable)]
    if "location" in known and key.lower() in ("datacenter", "region", "zone"):
        return "unknown key; write `location`, with one of the site's `locations`"
    # The closest spelling is `cpu`, which takes the same number.
    if issubclass(inner, Hardware) and key.lower() in ("gpu", "gpus"):
        if "pci" not in known:
            return "unknown key; this site cannot give a pool a GPU, so remove it"
        return "unknown key; a GPU is a PCI device, so write `pci: [NAME]` with the name of its mapping"
    if not any(key in (f"{each}s", each.removesuffix("s")) for each in known):
        if paths := [each for each in key_paths(inner).get(key, ()) if not _has_key(each, unavailable)]:
            return f"unknown key here; it belongs under {listed([p.rpartition('.')[0] for p in paths])}"
        if hint := elsewhere(key):
            return hint
    return f"unknown key; {suggestion(key, known)}"


def _has_key(path: str, keys: Collection[str]) -> bool:
    return any(step.removesuffix("[]") in keys for step in path.split("."))


def _model_at(model: type[BaseModel], location: Location) -> type[BaseModel]:
    """Returns the model that reads the mapping at a location."""
    steps = iter(location)
    for step in steps:
        annotation: Any = next(each.annotation for each in model.model_fields.values() if each.alias == step)
        while arguments := [each for each in get_args(annotation) if each is not type(None)]:
            is_annotated = hasattr(annotation, "__metadata__")
            if not is_annotated and get_origin(annotation) in (dict, list):
                next(steps)  # the key or index
            annotation = arguments[0] if is_annotated else arguments[-1]
        model = annotation
    return model
