"""Writes a tenant's settings, as they are in effect, in the form of a tenant's file."""

import sys
from typing import Any, get_args

import yaml
from pydantic import BaseModel

from tenantry.fleet import go_scalars
from tenantry.fleet.document import plain_scalar
from tenantry.fleet.schema.firewall import Ports
from tenantry.fleet.schema.values import Size, format_size
from tenantry.fleet.tenant import Tenant

_FIRST_KEYS = ("id", "site", "talos", "kubernetes", "controlPlane", "pools")


def effective_settings(tenant: Tenant[Any]) -> dict[str, Any]:
    """Returns all that the fleet's defaults, the profiles and the tenant's file set, and its versions."""
    settings = tenant.settings
    versions = {"talos": str(settings.talos), "kubernetes": str(settings.kubernetes)}
    cleared: dict[Any, Any] = {
        field.alias: value
        for name, field in type(settings).model_fields.items()
        if (value := getattr(settings, name)) in ([], {}) and getattr(tenant.fleet.defaults, name)
    }
    merged: dict[str, Any] = _as_written(tenant.spec) | _as_written(settings) | cleared | versions
    return {key: merged[key] for key in _FIRST_KEYS if key in merged} | merged


def as_yaml(data: object) -> str:
    """Returns YAML that Tenantry, Helm and kubectl all read as this data."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)


def _as_written(value: Any, is_size: bool = False) -> Any:
    if isinstance(value, BaseModel):
        written = (
            (field, _as_written(getattr(value, name), _is_size([field.annotation, *field.metadata])))
            for name, field in type(value).model_fields.items()
            if name in value.model_fields_set
        )
        # An empty list or mapping says something only in the place of None.
        return {field.alias: each for field, each in written if each not in ([], {}) or field.default is None}
    if isinstance(value, dict):
        return {key: _as_written(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_written, value))
    if isinstance(value, Ports):
        return value.first if value.first == value.last else f"{value.first}-{value.last}"
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return format_size(value) if is_size else int(value)
    return float(value) if isinstance(value, float) else str(value)


def _is_size(annotations: list[Any]) -> bool:
    return any(each is get_args(Size)[1] or _is_size([*get_args(each)]) for each in annotations)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=_style_of(text))


def _style_of(text: str) -> str | None:
    """Returns the style in which to write a text. PyYAML would leave `y` and `1e3` without quotes."""
    if not text.replace("\n", "").isprintable():
        return '"'
    if "\n" in text:
        return "|"
    return None if plain_scalar(text) == text == go_scalars.value_of(text) else "'"


_Dumper.add_representer(str, _represent_text)
