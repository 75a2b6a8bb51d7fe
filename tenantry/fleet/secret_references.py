"""`{$secret: NAME}`, which stands for a value in patches, manifests, Helm values and logins.

Models and plans keep each reference as the mapping that the file has. Only the components and the provider
put values in their place.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from tenantry.fleet.findings import Location

KEY = "$secret"


def is_reference(value: object) -> bool:
    """Says whether the value is meant as a reference. The file's checks refuse one that is malformed."""
    return isinstance(value, dict) and KEY in value


def references_in(data: object, at: Location = ()) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Yields each reference in plain data or in a model, with its location."""
    if isinstance(data, dict) and KEY in data:
        yield at, data
    elif isinstance(data, BaseModel):
        for name, field in type(data).model_fields.items():
            if name in data.model_fields_set:
                yield from references_in(getattr(data, name), (*at, field.alias or name))
    elif isinstance(data, Mapping | list | tuple):
        for step, value in data.items() if isinstance(data, Mapping) else enumerate(data):
            if not isinstance(value, str):
                yield from references_in(value, (*at, step))


def names_in(data: object) -> set[str]:
    """Returns the names of the secrets that the data refers to."""
    return {name for _, each in references_in(data) if isinstance(name := each[KEY], str)}


def replaced(data: Any, by: Callable[[str], object]) -> Any:
    """Returns a copy of plain data in which each reference is what `by` returns for its name."""
    if is_reference(data):
        return by(data[KEY])
    if isinstance(data, Mapping):
        return {key: replaced(value, by) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return type(data)(replaced(value, by) for value in data)
    return data
