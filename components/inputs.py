"""Turns a `TenantCluster`'s arguments into a tenant, by the same checks that the files go through."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi

from tenantry.components.args import TenantClusterArgs
from tenantry.fleet.document import Document
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import Fleet, fleet_from_document, load_fleet
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import TenantFile
from tenantry.fleet.schema.values import NAME_RULE, is_name
from tenantry.fleet.tenant import Tenant


def tenant_from(name: str, args: TenantClusterArgs, others: Mapping[str, Document]) -> Tenant[SiteSettings]:
    """Returns the tenant, checked for clashes with the fleet's files and the stack's `others`, by name."""
    if not is_name(name):
        raise InputError(f"A TenantCluster's name is its tenant's, and {name!r} is not {NAME_RULE}.")
    fleet = _fleet_from(args.fleet)
    if args.spec is None:
        if name not in fleet.names():
            raise InputError(f"The fleet has no file tenants/{name}.yaml. Add it, or give `spec`.")
        return fleet.with_tenant_files(others).tenant(name)
    on_file = fleet.tenants.get(name)
    if name in fleet.names() and on_file is None:
        fleet.tenant(name)  # raises with what is wrong in that file
    spec = args.spec if isinstance(args.spec, TenantFile) else _plain(args.spec, "spec")
    document = Document(Path(f"<spec of {name}>"), spec, {})
    tenant = fleet.with_tenant_files({**others, name: document}).tenant(name)
    if on_file and on_file.spec != tenant.spec:
        pulumi.log.warn(f"{on_file.document.file} is ignored, since {name} is given another `spec`.")
    return tenant


def _fleet_from(given: str | os.PathLike[str] | Mapping[str, Any] | FleetFile) -> Fleet:
    if isinstance(given, str | os.PathLike):
        if not any(Path(given).glob("fleet.y*ml")):
            raise InputError(
                f"There is no {Path(given, 'fleet.yaml')}. Set `fleet` to the folder that has it."
            )
        return load_fleet(Path(given))
    data = _fields_of(given) if isinstance(given, FleetFile) else _plain(given, "fleet")
    return fleet_from_document(Document(Path("<fleet>"), data, {}))


def _fields_of(model: FleetFile) -> dict[str, Any]:
    """Returns the model's top level as a file has it. Each site is yet to be read as its own kind."""
    fields = {str(field.alias): getattr(model, name) for name, field in FleetFile.model_fields.items()}
    return fields | {"readyTimeout": f"{model.ready_timeout}s"}


def _plain(content: object, argument: str) -> Any:
    """Returns a copy that holds only what a YAML file could."""
    if not isinstance(content, Mapping):
        raise InputError(f"`{argument}` is of type {type(content).__name__}. Give a mapping or a model.")
    return _plain_value(content, argument)


def _plain_value(value: object, path: str) -> object:
    if isinstance(value, Mapping):
        return {str(key): _plain_value(item, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_value(item, f"{path}[{index}]") for index, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"`{path}` is of type {type(value).__name__}. The cluster is planned before anything is declared, "
        "so give only text, numbers, booleans, lists and mappings."
    )
