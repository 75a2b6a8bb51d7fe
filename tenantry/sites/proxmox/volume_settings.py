"""The fields that say where a Proxmox site keeps its tenants' volumes."""

import re
from posixpath import normpath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tenantry.fleet.schema.values import (
    GIB,
    Model,
    Name,
    Size,
    Text,
    matching,
)

# The StorageClass of `volumes`.
DEFAULT_CLASS = "proxmox"

Backing = Annotated[Text, matching(r"([-_./A-Za-z0-9]|\{tenant\})+", "a plain name or path")]


class Volumes(Model):
    type: Literal["dir", "zfspool", "rbd"]
    path: Backing | None = None
    pool: Backing | None = None
    namespace: Backing | None = None
    shared: bool | None = None
    size: Size = 500 * GIB
    acknowledged: list[Literal["uncapped", "host-local"]] = Field(default_factory=list)

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        required, *optional = {"dir": ("path", "shared"), "zfspool": ("pool",), "rbd": ("pool", "namespace")}[
            self.type
        ]
        if getattr(self, required) is None:
            raise ValueError(f"type {self.type} needs `{required}`")
        if stray := sorted(self.model_fields_set - {"type", "size", "acknowledged", required, *optional}):
            raise ValueError(f"type {self.type} takes no `{stray[0]}`")
        if self.path and (not re.match("/[^/]", self.path) or ".." in self.path.split("/")):
            raise ValueError("`path` must be absolute, and hold no `..`")
        if not all(re.match("[A-Za-z0-9{]", name) for name in filter(None, [self.pool, self.namespace])):
            raise ValueError("`pool` and `namespace` must start with a letter or a digit")
        return self

    def definition(self, tenant: str) -> dict[str, str]:
        """Returns the tenant's storage definition, as Proxmox's storage API takes it."""
        fields = self.model_dump(exclude_none=True, include={"type", "path", "pool", "namespace"})
        named = {key: normpath(value.replace("{tenant}", tenant)) for key, value in fields.items()}
        return {**named, "shared": "1"} if self.shared else named


def one_per_tenant(volumes: Volumes) -> Volumes:
    if volumes.definition("a") == volumes.definition("b"):
        raise ValueError("tenants would share one backing store; put {tenant} in its name")
    return volumes


def _not_the_default(name: str) -> str:
    if name == DEFAULT_CLASS:
        raise ValueError(f"{name} is the StorageClass of `volumes`; choose another name")
    return name


def _each_per_tenant(classes: dict[str, Volumes]) -> dict[str, Volumes]:
    for name, volumes in classes.items():
        if volumes.definition("a") == volumes.definition("b"):
            raise ValueError(f"tenants would share the backing store of {name}; put {{tenant}} in its name")
    return classes


ClassName = Annotated[Name, AfterValidator(_not_the_default)]
VolumeClasses = Annotated[dict[ClassName, Volumes], Field(max_length=8)]
SiteVolumeClasses = Annotated[VolumeClasses, AfterValidator(_each_per_tenant)]
