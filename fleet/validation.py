"""Turns a document into a model, or into faults that name a line and a field."""

import difflib
from collections.abc import Iterable
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fleet.document import Document, Location
from fleet.errors import Fault, FileError

M = TypeVar("M", bound=BaseModel)

_PLAINER = {
    "missing": "is required",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "list_type": "must be a list, such as [a, b]",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "path_type": "must be a path",
}


def validate(model: type[M], document: Document, data: Any, at: Location = ()) -> M:
    try:
        return model.model_validate(data, context={"folder": document.file.parent})
    except ValidationError as error:
        raise FileError(_fault(model, document, at, detail) for detail in error.errors()) from None


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(choices[:20])}" if choices else "there are none yet"


def _fault(model: type[BaseModel], document: Document, at: Location, detail: ErrorDetails) -> Fault:
    location = detail["loc"]
    if detail["type"] == "extra_forbidden":
        message = f"unknown key; {suggestion(str(location[-1]), _keys_at(model, location[:-1]))}"
    else:
        plain = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
        # Pydantic marks a fault in a key by this last step.
        location = location[:-1] if location[-1:] == ("[key]",) else location
        message = _PLAINER.get(detail["type"], plain)
    return document.fault((*at, *location), message)


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    steps = iter(location)
    while True:
        fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
        step = next(steps, None)
        if step is None:
            return list(fields)
        annotation: Any = fields[str(step)]
        while arguments := [each for each in get_args(annotation) if each is not type(None)]:
            if getattr(annotation, "__origin__", None) in (dict, list):
                next(steps)  # the key or index
            annotation = arguments[0] if hasattr(annotation, "__metadata__") else arguments[-1]
        model = annotation
