"""Lists users' patches with where each is written, and which pools it reaches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tenantry.fleet.document import Document, value_in
from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.schema.tenant_file import Nodes, Patch, location_of
from tenantry.fleet.tenant import Tenant


@dataclass(frozen=True)
class WrittenPatch:
    content: Patch
    document: Document
    location: Location
    pools: Mapping[str, Nodes]
    # One in fleet.yaml's defaults may be meant for other tenants' machines.
    is_a_default: bool

    @property
    def kind(self) -> object:
        return self.content.get("kind")

    def at(self, path: str | Location) -> object:
        """Returns what the patch sets at a path. What it deletes is not set."""
        value = value_in(self.content, _steps(path))
        return None if isinstance(value, dict) and "$patch" in value else value

    def items_at(self, path: str | Location) -> list[object]:
        """Returns the list at a path, or an empty one if the patch has anything else there."""
        return value if isinstance(value := self.at(path), list) else []

    def finding(self, path: str | Location, message: str) -> Finding:
        return self.document.finding((*self.location, *_steps(path)), message)


def _steps(path: str | Location) -> Location:
    return tuple(path.split(".")) if isinstance(path, str) else path


def written_patches(tenant: Tenant[Any]) -> Iterator[WrittenPatch]:
    """Yields the patches in the order in which a node gets them."""
    for index, patch in enumerate(tenant.fleet.defaults.patches):
        at = ("defaults", "patches", index)
        yield WrittenPatch(patch, tenant.fleet_document, at, tenant.pools, is_a_default=True)
    for index, patch in enumerate(tenant.spec.patches):
        yield WrittenPatch(patch, tenant.document, ("patches", index), tenant.pools, is_a_default=False)
    for name, pool in tenant.pools.items():
        for index, patch in enumerate(pool.patches):
            place: Location = (*location_of(name), "patches", index)
            yield WrittenPatch(patch, tenant.document, place, {name: pool}, is_a_default=False)
