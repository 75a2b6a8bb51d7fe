"""Records every node that was ever asked for, and how often its wanted state has changed.

Pulumi stores nothing of an update that fails or is killed. If the edit were then reverted, the rollout
would see no difference, although it may have joined, drained or reconfigured nodes. The roster is stored
before the rollout starts, so a revert is one more revision, which the rollout has yet to apply.
"""

from collections.abc import Iterable
from typing import Self

from pydantic import Field

from tenantry.clients.waiting import Progress
from tenantry.fleet.plan.effects import Effect
from tenantry.provider.resource import Part, Resource
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.provider.talos.forecast import effects
from tenantry.provider.wire import Properties


class RosterEntry(Part):
    """Holds a node's last spec, and counts its changes."""

    spec: NodeSpec
    revision: int = 0
    software_revision: int = 0
    wanted: bool = True
    # The keys of all the taints that it has had, so that the rollout can take them off its Node.
    former_taints: list[str] = Field(default_factory=list)

    def revised(self, spec: NodeSpec | None) -> "RosterEntry":
        """Returns the entry after an edit. A spec of None means that the node is no longer wanted."""
        if spec == (self.spec if self.wanted else None):
            return self
        is_upgrade = spec is not None and spec.software != self.spec.software
        return RosterEntry(
            spec=spec or self.spec.model_copy(update={"patches": []}),
            revision=self.revision + 1,
            software_revision=self.software_revision + 1 if is_upgrade else self.software_revision,
            wanted=spec is not None,
            former_taints=sorted({*self.former_taints, *(taint["key"] for taint in self.spec.taints)}),
        )


class Roster(Resource):
    type_token = "tenantry:talos:Roster"
    nodes: dict[str, NodeSpec]
    entries: dict[str, RosterEntry] = Field(default_factory=dict)

    @property
    def identifier(self) -> str:
        return "nodes"

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        return effects(
            self.nodes, {name: NodeSpec.model_validate(each) for name, each in inputs["nodes"].items()}
        )

    def create(self, progress: Progress) -> Self:
        return self.with_fields(entries={name: RosterEntry(spec=spec) for name, spec in self.nodes.items()})

    def update(self, before: Self, progress: Progress) -> Self:
        known = {name: entry.revised(self.nodes.get(name)) for name, entry in before.entries.items()}
        return self.with_fields(entries=self.create(progress).entries | known)
