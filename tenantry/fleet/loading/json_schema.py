"""Describes the files as JSON Schema, for editors. `validate` checks more than a schema can express."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from tenantry.fleet.loading.layout import EXTENDS
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import TenantFile
from tenantry.fleet.secret_references import is_reference
from tenantry.sites import kind_named, kind_names

Json = dict[str, Any]

_BOUNDS = {"ge": "minimum", "le": "maximum"}
_MAY_BE_INCLUDED = frozenset({"patches", "manifests", "values"})
# Other schemas may refer to a definition, so it keeps the name that it was released with.
_RELEASED_NAMES = {
    "ControllerSettings": "Controllers",
    "ProxmoxSettings": "ProxmoxSite",
    "StaticSettings": "StaticSite",
}
_HELP = {
    "id": "From 1. It decides the VMIDs, addresses and VLAN, and cannot change.",
    "site": "One of the sites in fleet.yaml.",
    "controlPlane": "1, 3 or 5 nodes. Default: one.",
    "pools": "Worker pools, by name.",
    "count": "How many nodes. Default: 1.",
    "min": "In place of count, with max. The pool starts at this size, and is never smaller.",
    "max": "The most nodes that the pool is scaled to. A quota counts it at this size.",
    "cpu": "Whole vCPUs for each node. Default: 2.",
    "memory": "For each node, with a unit. Default: 4Gi.",
    "disk": "Each node's boot disk, at least 10Gi. It can grow, and not shrink. Default: 20Gi.",
    "retired": "To replace a node, name it here. To remove it, lower count too.",
    "taints": "Each as key=value:Effect.",
    "addresses": "In place of count and sizes: static machines that wait in Talos maintenance mode.",
    "schedulable": "Whether workloads run on the control plane. Default: only if there are no workers.",
    "quota": "Limits on the sum of the VMs. The operator's quota applies as well.",
    "ingress": "Connections that the VMs accept. Default: to its APIs and load balancers.",
    "egress": "Connections that the VMs may open. Default: any that the site's isolation allows.",
    "endpointNames": "More names for the Kubernetes and Talos certificates.",
    "extensions": "Official Talos extensions, such as siderolabs/iscsi-tools.",
    "patches": 'Talos strategic merge patches: each a mapping, a block of text, or "@PATH".',
    "manifests": 'Kubernetes objects: each a mapping, a block of text, or "@PATH".',
    "values": 'The chart\'s values: a mapping, a block of text, "@PATH", or a list of these.',
    "extends": "The name of a file in profiles/, or a list of names. Later ones win, and this file last.",
    **dict.fromkeys(["ccm", "csi"], "Default: on, if the fleet has a management cluster."),
    **dict.fromkeys(["talos", "kubernetes"], "A full version, with three numbers. Default: the fleet's."),
}


class _FileSchemaGenerator(GenerateJsonSchema):
    """Generates a schema of the values as users write them, not as they are parsed."""

    def default_schema(self, schema: Any) -> Json:
        """Leaves out the default, which is held in its parsed form, and lets an optional key be empty."""
        return {"anyOf": [self.generate_inner(schema["schema"]), {"type": "null"}]}

    def generate_inner(self, schema: Any) -> Json:
        """Renames the bounds that pydantic leaves as `ge` and `le` when they follow a validator."""
        return {_BOUNDS.get(key, key): value for key, value in super().generate_inner(schema).items()}

    def model_schema(self, schema: Any) -> Json:
        """Lets a mapping be empty: `general:` by itself is a pool with every default."""
        model = super().model_schema(schema)
        for key in _MAY_BE_INCLUDED.intersection(model.get("properties", ())):
            model["properties"][key] = _inline_or_included(key)
        return {**model, "title": _definition_name(model["title"]), "type": ["object", "null"]}

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(_definition_name(name))

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _inline_or_included(key: str) -> Json:
    several = {"type": "array", "items": {"type": ["object", "string"]}}
    return {
        "anyOf": [several, {"type": ["object", "string", "null"] if key == "values" else ["string", "null"]}]
    }


def tenant_file_schema() -> Json:
    """A file that has profiles may leave to them any key but `id`."""
    schema = _layer_schema("A Tenantry tenant")
    whole = _schema("", TenantFile)
    return schema | {
        "required": ["id"],
        "if": {"required": [EXTENDS]},
        "else": _only_required(whole, whole["$defs"]),
    }


def profile_schema() -> Json:
    schema = _layer_schema("A Tenantry profile")
    del schema["properties"]["id"]
    return schema


def _only_required(schema: Json, definitions: Json) -> Json:
    """Returns a schema that checks only that the required keys are there, in mappings at any depth."""
    if reference := schema.get("$ref"):
        return _only_required(definitions[reference.rpartition("/")[2]], definitions)
    if choices := schema.get("anyOf"):
        return _only_required(choices[0], definitions)
    inner = {key: _only_required(each, definitions) for key, each in schema.get("properties", {}).items()}
    values = schema.get("additionalProperties")
    found = {
        "required": schema.get("required"),
        "properties": {key: each for key, each in inner.items() if each},
        "additionalProperties": isinstance(values, dict) and _only_required(values, definitions),
    }
    return {keyword: value for keyword, value in found.items() if value}


def _loosen(schema: Json, definitions: Json) -> None:
    """Lets each mapping that is merged key by key lack any key, and take a null that removes one."""
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]]
    for choice in schema.get("anyOf", ()):
        _loosen(choice, definitions)
    if not is_reference(properties := schema.get("properties", {})):
        for key, each in properties.items():
            _loosen(each, definitions)
            if key in schema.get("required", ()):
                properties[key] = {"anyOf": [each, {"type": "null"}]}
        schema.pop("required", None)
    if isinstance(values := schema.get("additionalProperties"), dict):
        _loosen(values, definitions)
        if {"type": "null"} not in values.get("anyOf", ()) and "$ref" not in values:
            schema["additionalProperties"] = {"anyOf": [values, {"type": "null"}]}


def _layer_schema(title: str) -> Json:
    schema = _schema(title, TenantFile)
    _loosen(schema, schema["$defs"])
    schema["properties"][EXTENDS] = {"type": ["string", "array", "null"], "items": {"type": "string"}}
    for model in (schema, *schema["$defs"].values()):
        for key, field in model.get("properties", {}).items():
            if key in _HELP and model["title"] != "Quota":
                field["description"] = _HELP[key]
    return schema


def fleet_file_schema() -> Json:
    kinds = [kind_named(kind).settings_model for kind in kind_names()]
    schema = _schema("A Tenantry fleet", FleetFile, *kinds)
    choices = [{"$ref": f"#/$defs/{_definition_name(model.__name__)}"} for model in kinds]
    schema["properties"]["sites"] = {"type": "object", "additionalProperties": {"oneOf": choices}}
    return schema


def _definition_name(model: str) -> str:
    return _RELEASED_NAMES.get(model, model)


def _schema(title: str, top: type[BaseModel], *others: type[BaseModel]) -> Json:
    _, found = models_json_schema(
        [(model, "validation") for model in (top, *others)], schema_generator=_FileSchemaGenerator
    )
    definitions = found["$defs"]
    top_schema = definitions.pop(top.__name__)
    return {
        "$schema": _FileSchemaGenerator.schema_dialect,
        **top_schema,
        "title": title,
        "$defs": definitions,
    }
