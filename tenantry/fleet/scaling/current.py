"""Joins the node record with the machines that a site has, into the nodes that a run makes or keeps."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, dataclass
from typing import Self

from tenantry.fleet.scaling import names
from tenantry.fleet.scaling.record import PoolNodes


@dataclass(frozen=True)
class CurrentNodes:
    """What is known of one scaled pool, before its `min`, its `max` and `retired` are applied."""

    # Those that have a machine come first, so they are the last to give way to a lower `max`.
    members: tuple[str, ...] = ()
    # A member that is retired gets a successor, as long as the pool would have fewer than this.
    size: int = 0
    # No new node may take one of these names.
    reserved: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, tenant: str, pool: str, recorded: PoolNodes, machines: Iterable[str], retired: Collection[str]
    ) -> Self:
        """`machines` names every node of which the site has a machine. It stays unless it is to leave."""
        staying = names.of_pool(tenant, pool, machines) - {*recorded.leaving}
        asked = names.of_pool(tenant, pool, recorded.nodes) - {*recorded.leaving}
        return cls(
            members=(*names.in_order(staying), *names.in_order(asked - staying)),
            size=max(len(asked), len(staying - {*retired})),
            reserved=(*recorded.leaving, *recorded.refused),
        )

    def wanted(self, tenant: str, pool: str, least: int, most: int, retired: Collection[str]) -> list[str]:
        kept = [node for node in self.members if node not in retired][:most]
        missing = min(max(self.size, least), most) - len(kept)
        taken = {*self.members, *self.reserved, *retired}
        return list(names.in_order([*kept, *names.first_free(tenant, pool, taken, missing)]))


def encode(pools: Mapping[str, CurrentNodes]) -> str:
    return json.dumps({name: astuple(each) for name, each in pools.items()})


def decode(text: str) -> dict[str, CurrentNodes]:
    return {
        name: CurrentNodes(tuple(members), size, tuple(reserved))
        for name, (members, size, reserved) in json.loads(text).items()
    }
