"""How a kind of site describes its Pulumi resources, so that no other code has to know their types."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from tenantry.fleet.errors import TenantryError


class OutdatedStateError(TenantryError):
    code = "state-outdated"

    def __init__(self, tenant: str, evidence: str) -> None:
        super().__init__(
            f"The state of {tenant} is outdated, so nothing was changed: {evidence}. If another backend or "
            f"a newer copy has the state, use that. Otherwise run: tenantry recover {tenant}"
        )


def refuse_outdated_state(tenant: str, stored_serial: int, recorded_serial: int | None) -> None:
    """Raises if the site's record of the tenant has seen a run that the state has not."""
    if recorded_serial and recorded_serial > stored_serial:
        raise OutdatedStateError(
            tenant, f"it has serial {stored_serial}, and the site has seen {recorded_serial}"
        )


@dataclass(frozen=True)
class ResourceType:
    # What previews and progress call one.
    label: str
    # Whether one is a node's machine. It then has the node's name.
    is_machine: bool = False
    # Whether losing one costs data or service. The others are simply made again from the files.
    is_critical: bool = False
    # If some are declared right under the tenant's component, a pattern for their names. It tells them from
    # a user's own. All others must be inside a component whose type starts with `tenantry:KIND:`.
    top_level_names: str | None = None
    # An update of these fields alone is not shown as a change.
    bookkeeping_fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class StoredResource:
    """One resource of an exported stack."""

    urn: str
    type: str
    is_custom: bool
    id: str = ""
    # The URN of its parent, and the URN and id of its provider. Either may be empty.
    parent: str = ""
    provider: str = ""
    inputs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    outputs: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, exported: Mapping[str, Any]) -> Self:
        optional = ("id", "parent", "provider", "inputs", "outputs")
        present = {key: exported[key] for key in optional if exported.get(key)}
        return cls(exported["urn"], exported["type"], exported["custom"], **present)

    @property
    def name(self) -> str:
        return self.urn.split("::", 3)[3]

    def secret_output(self, name: str) -> str | None:
        """Returns None if there is no such output, or the stack was exported without its secrets."""
        plaintext = (self.outputs.get(name) or {}).get("plaintext")
        return str(json.loads(plaintext)) if plaintext else None


@dataclass(frozen=True)
class SiteState:
    """What a stack's state holds about the site. A failed run leaves resources, but no stack outputs."""

    # The state's copy of the site's record of the tenant. Empty if it has none.
    record: str = ""
    # The node that each resource of a machine belongs to, by URN.
    machines: Mapping[str, str] = field(default_factory=dict)
    # The secret of each of the controllers' credentials, by the credential's name.
    tokens: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The URNs of resources that cannot be deleted if they are gone already, or have moved.
    refresh_before_destroy: Sequence[str] = ()


@dataclass(frozen=True)
class StateRepairs:
    """What the runner does to a stack's state first, so that the site's plugins can work on it."""

    # The URNs of resources that Pulumi must drop without deleting them.
    forget: Sequence[str] = ()
    # The URNs of those that it must read again.
    refresh: Sequence[str] = ()
