"""Puts the addresses that a site gives into a cluster's plan, once it has given them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Any, TypeVar

import pulumi

from tenantry.components import checks
from tenantry.fleet.plan.cluster import UNALLOCATED, ClusterPlan

T = TypeVar("T")


@dataclass(frozen=True)
class GivenAddresses:
    # None if the control plane is hosted, since its address is not the site's to give.
    api: pulumi.Output[str] | None
    # By node.
    nodes: Mapping[str, pulumi.Output[str]]


class AddressedPlan:
    """A run that writes nothing goes by the addresses that the site had when it was observed.

    One unknown address would make all of the roster unknown, and the preview could foretell nothing.
    """

    def __init__(
        self,
        observed: ClusterPlan,
        given: GivenAddresses | None,
        hosted_address: pulumi.Input[str] | None = None,
    ) -> None:
        self.observed = observed
        if hosted_address is not None:
            given = GivenAddresses(pulumi.Output.from_input(hosted_address), given.nodes if given else {})
        self._given = given if checks.are_due() else None

    def apply(self, make: Callable[[ClusterPlan], pulumi.Input[T]]) -> pulumi.Input[T]:
        """Returns what `make` makes of the plan that has every address."""
        if self._given is None:
            return make(self.observed)

        def with_addresses(api: str, nodes: Mapping[str, str]) -> pulumi.Input[T]:
            parsed = {name: IPv4Address(each) for name, each in nodes.items()}
            return make(self.observed.with_addresses(IPv4Address(api), parsed))

        both = pulumi.Output.all(self._given.api, dict(self._given.nodes))
        return both.apply(lambda values: with_addresses(*values))


def once_given(address: IPv4Address, text: str = "") -> Any:
    """Returns the address, or a text that holds it, for an output.

    Until the site has given it, that is unknown in a preview, and empty in a state that `recover` rebuilds.
    """
    if address != UNALLOCATED:
        return text or str(address)
    return pulumi.UNKNOWN if pulumi.runtime.is_dry_run() else ""
