"""Records every node that was ever asked for, and how often its wanted state has changed.

Pulumi stores nothing of an update that fails or is killed. If the edit were then reverted, the rollout
would see no difference, although it may have joined, drained or reconfigured nodes. The roster is stored
before the rollout starts, so a revert is one more revision, which the rollout has yet to apply.

The site also names the machines that are leaving, since a state that is out of date may not know them.
"""

from collections.abc import Iterable, Mapping
from typing import Self

from pydantic import Field

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.effects import Effect
from tenantry.provider.resource import Part, Resource
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.provider.talos.forecast import effects
from tenantry.provider.wire import UNKNOWN, Properties


class RosterEntry(Part):
    """Holds a node's last spec, and counts its changes."""

    spec: NodeSpec
    revision: int = 0
    software_revision: int = 0
    # It is stored only once it has risen, so that a state without it shows no change.
    manifests_revision: int = Field(default=0, exclude_if=lambda value: not value)
    wanted: bool = True
    # The keys of all the taints that it has had, so that the rollout can take them off its Node.
    former_taints: list[str] = Field(default_factory=list)

    def revised(self, spec: NodeSpec | None) -> "RosterEntry":
        """Returns the entry after an edit. A spec of None means that the node is no longer wanted."""
        if spec == (self.spec if self.wanted else None):
            return self
        is_upgrade = spec is not None and spec.software != self.spec.software
        edits_manifests = self.wanted and spec is not None and spec.manifests != self.spec.manifests
        return RosterEntry(
            spec=spec or self.spec.model_copy(update={"patches": []}),
            revision=self.revision + 1,
            software_revision=self.software_revision + 1 if is_upgrade else self.software_revision,
            manifests_revision=self.manifests_revision + 1 if edits_manifests else self.manifests_revision,
            wanted=spec is not None,
            former_taints=sorted({*self.former_taints, *(taint["key"] for taint in self.spec.taints)}),
        )

    def removed(self, on_site: NodeSpec | None, *, lingers: bool) -> "RosterEntry":
        """Returns the entry of a node that is not wanted, revised if the rollout has work to do for it.

        `on_site` is its machine, if the site still has one.
        """
        entry = self.revised(None)
        if on_site is None:
            spec = entry.spec.model_copy(update={"holds_volumes": False})
        elif on_site.is_same_machine(entry.spec):
            facts = {"is_reachable": on_site.is_reachable, "holds_volumes": on_site.holds_volumes}
            spec = entry.spec.model_copy(update=facts)
        else:
            spec = on_site
        if spec == entry.spec and not lingers:
            return entry
        return entry.model_copy(update={"spec": spec, "revision": self.revision + 1})


class Roster(Resource):
    type_token = "tenantry:talos:Roster"
    # They go away with the machines, which is no change. `outdated` says when they call for an update.
    advisory = ("leaving", "lingering")

    nodes: dict[str, NodeSpec]
    # The machines that the site still has, and that are not wanted.
    leaving: dict[str, NodeSpec] = Field(default_factory=dict, exclude=True)
    # Those of them that were just seen to be a Node or a member of etcd.
    lingering: list[str] = Field(default_factory=list, exclude=True)
    entries: dict[str, RosterEntry] = Field(default_factory=dict)

    @property
    def identifier(self) -> str:
        return "nodes"

    def check_change(self, inputs: Properties) -> None:
        """Refuses to hand a static machine's name to another one, or to change its role in place."""
        for name, new in self._given(inputs).nodes.items():
            old = self.nodes.get(name)
            if (
                old
                and not old.handle
                and (old.address, old.control_plane) != (new.address, new.control_plane)
            ):
                raise TenantryError(
                    f"{name} would name another machine or role than it does now, so nothing was changed. "
                    "Remove it in one run, and add it again in the next."
                )

    def outdated(self, inputs: Properties) -> list[str]:
        after = self._given(inputs)
        has_work = after.nodes == self.nodes and after._removals_since(self)
        return ["leaving"] if has_work else []

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        after = self._given(inputs)
        returning = {name for name in after.nodes.keys() - self.nodes.keys() if name in self.entries}
        return effects(
            self.nodes,
            after.nodes,
            after._removals_since(self),
            {name for name in returning if self.entries[name].spec.is_same_machine(after.nodes[name])},
        )

    def create(self, progress: Progress) -> Self:
        return self.with_fields(entries=self._entries_after({}))

    def update(self, before: Self, progress: Progress) -> Self:
        return self.with_fields(entries=self._entries_after(before.entries))

    @classmethod
    def _given(cls, inputs: Properties) -> Self:
        # In a preview, `lingering` is unknown while the cluster's secrets are.
        return cls.model_validate({name: value for name, value in inputs.items() if value != UNKNOWN})

    def _entries_after(self, before: Mapping[str, RosterEntry]) -> dict[str, RosterEntry]:
        entries = {name: RosterEntry(spec=spec, wanted=False) for name, spec in self.leaving.items()}
        entries |= {name: RosterEntry(spec=spec) for name, spec in self.nodes.items()}
        for name, entry in before.items():
            if name in self.nodes:
                entries[name] = entry.revised(self.nodes[name])
            else:
                entries[name] = entry.removed(self.leaving.get(name), lingers=name in self.lingering)
        return entries

    def _removals_since(self, before: Self) -> dict[str, NodeSpec]:
        """Returns the nodes that this roster gives the rollout to remove."""
        return {
            name: entry.spec
            for name, entry in self._entries_after(before.entries).items()
            if not entry.wanted and entry != before.entries.get(name)
        }
