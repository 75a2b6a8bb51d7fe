"""Bounds the work of validating a file.

Pydantic collects every error, each with a copy of all the keys above it, which can take gigabytes. So
validation stops once there are more errors than will be shown. What aliases repeat is validated once.
Errors are counted as they arise, so no model that has a list may be part of a union, which discards some.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import ValidationError, ValidationInfo, ValidatorFunctionWrapHandler
from pydantic_core import PydanticCustomError, PydanticOmit, core_schema

from tenantry.fleet.findings import MAX_PER_FILE

CONTEXT_KEY = "progress"
# The type of the error that stands for a list or a mapping that was not looked at.
SKIPPED = "skipped"

_ITEM_SCHEMAS = {"list": ("items_schema",), "dict": ("keys_schema", "values_schema")}
_IS_BOUNDED = "is_bounded"


@dataclass
class Progress:
    """What one validation has found so far. The bounds apply when its context holds this."""

    errors: int = 0
    # Each valid item and its result, by its place in the schema and its id. Holding it keeps the id its own.
    valid: dict[tuple[object, int], tuple[Any, Any]] = field(default_factory=dict)

    @property
    def has_enough_errors(self) -> bool:
        return self.errors > MAX_PER_FILE


def bounded(schema: Any) -> Any:
    """Returns a copy of a model's core schema in which each list and mapping heeds the bounds."""
    if not isinstance(schema, dict) or _IS_BOUNDED in (schema.get("metadata") or ()):
        return schema
    if "fields" in schema and schema["type"] == "model-fields":
        return schema | {"fields": {name: bounded(each) for name, each in schema["fields"].items()}}
    if "schema" in schema:
        return schema | {"schema": bounded(schema["schema"])}
    items = {
        part: core_schema.with_info_wrap_validator_function(
            partial(_validate_item, object()), bounded(schema[part])
        )
        for part in _ITEM_SCHEMAS.get(schema["type"], ())
        if schema[part]["type"] not in ("any", "str")
    }
    if not items:
        return schema
    return core_schema.with_info_before_validator_function(
        _enter_collection, schema | items, metadata={_IS_BOUNDED: True}
    )


def _enter_collection(value: Any, info: ValidationInfo) -> Any:
    """Fails a whole collection in place of dropping its items, since a model would misjudge an empty one."""
    if (progress := _progress_in(info)) and progress.has_enough_errors:
        raise PydanticCustomError(SKIPPED, "was not checked")
    return value


def _validate_item(
    place: object, value: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo
) -> Any:
    if not (progress := _progress_in(info)):
        return handler(value)
    if progress.has_enough_errors:
        raise PydanticOmit
    key, before = (place, id(value)), progress.errors
    if key not in progress.valid:
        try:
            progress.valid[key] = value, handler(value)
        except ValidationError as error:
            progress.errors = max(progress.errors, before + error.error_count())
            raise
    return progress.valid[key][1]


def _progress_in(info: ValidationInfo) -> Progress | None:
    return info.context.get(CONTEXT_KEY) if info.context else None
