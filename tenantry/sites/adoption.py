"""How a kind of site tells `recover` which of a plan's resources exist already, and as what."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tenantry.fleet.plan.cluster import Machine, Size

# Takes the name of a Secret in the tenant's management namespace, and returns its data. Empty if it is gone.
SecretReader = Callable[[str], Mapping[str, str]]


@dataclass(frozen=True)
class Existing:
    """A resource that may exist. Its provider then reads it, and has the last word."""

    # The id that its plugin gave it. A resource of our own provider knows its id itself.
    id: str = ""
    # What stands in place of the declared properties, where the provider's read cannot find the truth.
    properties: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # False while it cannot be read, as on a host that is down. It is then taken to exist.
    is_reachable: bool = True
    # For that case: the outputs that only a read fills in, if the plugin takes their absence for a change.
    unread_outputs: Mapping[str, Any] = field(default_factory=dict)


class Adoption:
    """Finds one tenant's resources on its site. As it stands, it suits a site that makes none."""

    def find(self, resource_type: str, inputs: Mapping[str, Any]) -> Existing | None:
        """Takes a resource of the kind's as it is declared. Returns None if the next `up` must create it."""
        return Existing()

    def is_current(self, record: str) -> bool:
        """Takes a state's copy of the site's record, and says whether it can be the latest.

        It is asked only while the site's record has no serial.
        """
        return True

    def size_of(self, machine: Machine) -> Size:
        """Returns the size with which a machine runs, which may not be the planned one."""
        return machine.size

    def hardware_of(self, machine: Machine) -> Mapping[str, Any]:
        """Returns the `Hardware` that a machine was given, as a tenant's file would write it."""
        return {}

    def kubeconfig_of(self, user: str) -> str | None:
        """Returns the kubeconfig with which a controller runs as this Kubernetes user."""
        return None

    def warnings(self) -> list[str]:
        """Says what could not be recovered, and what follows from that."""
        return []
