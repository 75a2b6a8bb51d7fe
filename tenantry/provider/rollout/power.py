"""What a rollout needs of a site. Each kind that makes machines offers it as provider.sites.KIND.POWER."""

from collections.abc import Mapping
from importlib import import_module

from tenantry.provider.rollout.node_spec import NodeSpec


class Power:
    """As it is for machines that no site can switch."""

    def __init__(self, tenant: str, settings: Mapping[str, str]) -> None:
        self.tenant, self.settings = tenant, settings

    def is_outdated(self, node: NodeSpec) -> bool:
        """Whether it takes a power cycle to give the machine its size."""
        return False

    def switch_off(self, node: NodeSpec) -> None:
        """Cleanly."""

    def switch_on(self, node: NodeSpec) -> None:
        """With its size, unless it is on already."""

    def note_birth(self) -> None:
        """From now on the cluster has data, so no edit may remake its machines."""


def power_for(tenant: str, settings: Mapping[str, str]) -> Power:
    kind: type[Power] = (
        import_module(f"tenantry.sites.{settings['kind']}.resources").POWER if settings else Power
    )
    return kind(tenant, settings)
