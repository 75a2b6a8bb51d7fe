"""The site's record of a tenant, and the mark on a project that Tenantry made. They are stored.

The record is the description of an empty security group, which any member of a project can write in one
request. That holds 255 characters, so its fields go by position.
"""

from dataclasses import dataclass
from typing import Literal, Self

from tenantry.sites.cloud.plan.marks import (
    BOOTSTRAPPED,
    CA,
    FORMAT,
    FORMAT_VERSION,
    SERIAL,
    TENANT,
    Mark,
    MarkError,
)
from tenantry.sites.openstack.plan import names
from tenantry.sites.openstack.plan.collections import SECURITY_GROUPS
from tenantry.sites.openstack.plan.names import Marking
from tenantry.sites.openstack.plan.snapshot import Contents, Item

Endpoint = Literal["octavia", "vip"]

PLACE = f"the fields in the description of the security group {names.RECORD}"

_EMPTY = "-"
_LABELS = (
    *("tenantry/id", "tenantry/site", "tenantry/contract", "tenantry/pod-subnet", "tenantry/service-subnet"),
    *("tenantry/cni", CA, "tenantry/current-ca", SERIAL, BOOTSTRAPPED),
)


@dataclass(frozen=True)
class Record:
    mark: Mark
    # For a hosted control plane, this says only whether Octavia serves the listeners.
    endpoint: Endpoint
    # Of the application credentials, and a digest of the files' `rotation` and `roles` when they were made.
    generation: int = 0
    rotation: str = ""
    # False if the tenant's own login stands in for them, since it can make none.
    makes_credentials: bool = True

    def __str__(self) -> str:
        labels = self.mark.labels()
        fields = [
            *(labels.get(each, "") for each in _LABELS),
            *(
                self.endpoint,
                str(self.generation),
                self.rotation,
                "own" if self.makes_credentials else "given",
            ),
        ]
        details = tuple(each or _EMPTY for each in fields)
        return str(Marking(self.mark.tenant, names.RECORD, self.mark.format, details))

    @classmethod
    def of(cls, item: Item) -> Self:
        """Raises a `MarkError` if the record is damaged, or of a newer format."""
        marking = item.marking or Marking("", "")
        fields = [each if each != _EMPTY else "" for each in marking.details]
        labels = {
            FORMAT: str(marking.format),
            TENANT: marking.tenant,
            **dict(zip(_LABELS, fields, strict=False)),
        }
        mark = Mark.of(labels, PLACE)
        match fields[len(_LABELS) :]:
            case ["octavia" | "vip" as endpoint, generation, rotation, credentials] if generation.isdecimal():
                kind: Endpoint = "vip" if endpoint == "vip" else "octavia"
                return cls(mark, kind, int(generation), rotation, credentials == "own")
        raise MarkError(f"The description of {item} was changed by hand. Put it back as the state has it.")


def record_in(contents: Contents) -> Record | None:
    item = contents.own(SECURITY_GROUPS).get(names.RECORD)
    return Record.of(item) if item else None


@dataclass(frozen=True)
class ProjectMark:
    """Says whose a project is from its first moment, and after a destroy that kept its volumes."""

    tenant: str
    id: int
    site: str
    # Empty once the tenant is destroyed.
    ca: str

    def __str__(self) -> str:
        return str(Marking(self.tenant, names.PROJECT, details=(str(self.id), self.site, self.ca or _EMPTY)))

    @classmethod
    def of(cls, project: Item) -> Self:
        marking = project.marking or Marking("", "")
        if marking.format > FORMAT_VERSION:
            raise MarkError(f"A newer Tenantry made the project {project.name}; upgrade this one.")
        match marking.details:
            case (number, site, ca) if number.isdecimal():
                return cls(marking.tenant, int(number), site, "" if ca == _EMPTY else ca)
        raise MarkError(
            f"The description of the project {project.name} was changed by hand. Put it back as the "
            "state has it."
        )
