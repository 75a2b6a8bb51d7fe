"""`{$secret: NAME}`, which stands for a value in patches, manifests, Helm values and logins.

Models and plans keep each reference as the mapping that the file has. Only the components and the provider
put values in their place.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from tenantry.fleet.findings import Location

KEY = "$secret"


def is_reference(value: object) -> bool:
    """Says whether the value is meant as a reference. The file's checks refuse one that is malformed."""
    return isinstance(value, dict) and KEY in value


def references_in(data: object) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Yields each reference in plain data or in a model, with its location."""
    # The ids of the values that have none. Aliases may repeat one many times, and `data` keeps them alive.
    searched: set[int] = set()

    def search(value: object, at: Location) -> Iterator[tuple[Location, dict[str, Any]]]:
        if isinstance(value, dict) and KEY in value:
            yield at, value
            return
        has_none = True
        for step, child in _children_of(value):
            if id(child) not in searched and not isinstance(child, str):
                for found in search(child, (*at, step)):
                    has_none = False
                    yield found
        if has_none:
            searched.add(id(value))

    return search(data, ())


def _children_of(data: object) -> Iterable[tuple[Any, object]]:
    if isinstance(data, BaseModel):
        fields, given = type(data).model_fields.items(), data.model_fields_set
        return [(field.alias or name, getattr(data, name)) for name, field in fields if name in given]
    if isinstance(data, Mapping):
        return data.items()
    return enumerate(data) if isinstance(data, list | tuple) else ()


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
