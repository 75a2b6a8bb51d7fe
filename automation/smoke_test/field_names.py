"""Tells a field of the fleet's and tenants' files, such as `firewall.admins`, from a host's name."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from tenantry.fleet.loading.json_schema import Json, fleet_file_schema, tenant_file_schema


def is_field(name: str) -> bool:
    """Whether each word of a dotted name is a key that the schema allows under the word before it."""
    return "." in name and set(pairwise(name.split("."))) <= _nested_keys()


@cache
def _nested_keys() -> set[tuple[str, str]]:
    return {
        (key, inner)
        for schema in (fleet_file_schema(), tenant_file_schema())
        for model in (schema, *schema["$defs"].values())
        for key, field in model.get("properties", {}).items()
        for inner in _keys_of(field, schema["$defs"])
    }


def _keys_of(field: Json, definitions: Json) -> Iterator[str]:
    if "$ref" in field:
        yield from _keys_of(definitions[field["$ref"].rpartition("/")[2]], definitions)
    yield from field.get("properties", {})
    for choice in (*field.get("anyOf", ()), *field.get("oneOf", ())):
        yield from _keys_of(choice, definitions)
