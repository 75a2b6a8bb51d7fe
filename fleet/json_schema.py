"""The files' form as JSON Schema, for editors. `validate` checks more than a schema can say."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from fleet import sites
from fleet.fleet_file import FleetFile
from fleet.tenant_file import TenantFile

Json = dict[str, Any]

_BOUNDS = {"ge": "minimum", "le": "maximum"}


class _AsWritten(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> Json:
        """A default is held as its parsed value, which nobody would write. Any optional key may be empty."""
        return {"anyOf": [self.generate_inner(schema["schema"]), {"type": "null"}]}

    def generate_inner(self, schema: Any) -> Json:
        """Pydantic leaves a bound that follows a validator under its own name."""
        return {_BOUNDS.get(key, key): value for key, value in super().generate_inner(schema).items()}

    def model_schema(self, schema: Any) -> Json:
        """`general:` by itself is a pool with every default."""
        return {**super().model_schema(schema), "type": ["object", "null"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def of_a_tenant_file() -> Json:
    return _schema("A Tenantry tenant", TenantFile)


def of_the_fleet_file() -> Json:
    kinds = [sites.model_of(kind) for kind in sites.kinds()]
    schema = _schema("A Tenantry fleet", FleetFile, *kinds)
    choices = [{"$ref": f"#/$defs/{model.__name__}"} for model in kinds]
    schema["properties"]["sites"] = {"type": "object", "additionalProperties": {"oneOf": choices}}
    return schema


def _schema(title: str, top: type[BaseModel], *others: type[BaseModel]) -> Json:
    _, found = models_json_schema(
        [(model, "validation") for model in (top, *others)], schema_generator=_AsWritten
    )
    definitions = found["$defs"]
    own = definitions.pop(top.__name__)
    return {"$schema": _AsWritten.schema_dialect, **own, "title": title, "$defs": definitions}
