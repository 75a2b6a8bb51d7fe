"""The changes to a pool's entry in the node record: what may be asked for, and what a run reports back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tenantry.fleet.errors import InputError
from tenantry.fleet.scaling import names
from tenantry.fleet.scaling.record import PoolNodes


@dataclass(frozen=True)
class ScaledPool:
    """One pool that takes orders. Each method returns the pool's new entry, or raises an `InputError`."""

    tenant: str
    name: str
    min: int
    max: int
    entry: PoolNodes
    # The nodes of the last run that succeeded.
    made: Collection[str] = ()
    retired: Collection[str] = ()

    @property
    def room(self) -> int:
        """The largest size that may be asked for now.

        A machine counts until it is gone, or a tenant that blocks each drain would outgrow its quota.
        """
        return max(self.max - len(self.entry.leaving), self.entry.target_size)

    @property
    def unmade(self) -> list[str]:
        return [node for node in self.entry.nodes if node not in self.made]

    def grown(self, amount: int) -> PoolNodes:
        entry, size = self.entry, self.entry.target_size + amount
        if amount < 1:
            raise InputError(f"Pool {self.name} cannot grow by {amount}.")
        if size > self.room:
            leaving = f", with {len(entry.leaving)} yet to leave" if entry.leaving else ""
            raise InputError(f"Pool {self.name} cannot have {size} nodes: its `max` is {self.max}{leaving}.")
        taken = {*entry.nodes, *entry.leaving, *entry.refused, *self.retired}
        added = names.first_free(self.tenant, self.name, taken, amount)
        return entry.with_fields(nodes=names.in_order([*entry.nodes, *added]))

    def without(self, nodes: Collection[str]) -> PoolNodes:
        """Has these very nodes leave. To ask again for one that is leaving changes nothing."""
        entry = self.entry
        if unknown := sorted({*nodes} - {*entry.nodes, *entry.leaving, *entry.refused}):
            raise InputError(f"Pool {self.name} has no node {unknown[0]}.")
        going = {*nodes} & {*entry.nodes}
        if going and (size := len(entry.nodes) - len(going)) < self.min:
            raise InputError(f"Pool {self.name} cannot have {size} nodes: its `min` is {self.min}.")
        return PoolNodes(
            nodes=tuple(node for node in entry.nodes if node not in going),
            # Also one that is not known to be made, since a run may be making it.
            leaving=names.in_order([*entry.leaving, *going]),
            refused=tuple(node for node in entry.refused if node not in nodes),
        )

    def cancelled(self, amount: int, registered: Collection[str] = ()) -> PoolNodes:
        """Takes back nodes that are not made yet. `registered` are Nodes that a run has just made."""
        unmade = [node for node in reversed(self.unmade) if node not in registered]
        candidates = [*self.entry.refused, *unmade]
        if not 0 < amount <= len(candidates):
            raise InputError(f"Pool {self.name} has {len(candidates)} nodes to cancel, not {amount}.")
        return self.without(candidates[:amount])

    def resized(
        self, size: int, first_to_go: Sequence[str] = (), condemned: Collection[str] = ()
    ) -> PoolNodes:
        """Gives the pool this size. Nodes that are leaving come back before any new one is asked for.

        The `condemned` ones do not, since the autoscaler has closed them to pods for good.
        """
        if not self.min <= size <= self.max:
            raise InputError(
                f"Pool {self.name} has `min: {self.min}` and `max: {self.max}`, so it cannot have {size}. "
                f"Choose a count between them, or change them in the file and run: tenantry up {self.tenant}"
            )
        entry = self.entry
        going = [node for node in entry.leaving if node in condemned]
        if size + len(going) > self.max:
            raise InputError(
                f"Pool {self.name} cannot have {size} nodes until {', '.join(going)} has left. "
                f"Run this first: tenantry up {self.tenant}"
            )
        doomed = [*reversed(self.unmade), *condemned, *first_to_go]
        sound = [node for node in entry.nodes if node not in doomed]
        ranked = [*sound, *(node for node in reversed(doomed) if node in entry.nodes), *entry.leaving]
        known = [node for node in dict.fromkeys(ranked) if node not in going]
        added = names.first_free(self.tenant, self.name, {*ranked, *self.retired}, size - len(known))
        return PoolNodes(
            nodes=names.in_order([*known[:size], *added]), leaving=names.in_order([*known[size:], *going])
        )


def with_refusal(entry: PoolNodes, nodes: Collection[str], half_made: Collection[str] = ()) -> PoolNodes:
    """Gives up those of the nodes that are still asked for, so that they fail no later run."""
    given_up = [node for node in entry.nodes if node in nodes]
    return PoolNodes(
        nodes=tuple(node for node in entry.nodes if node not in given_up),
        leaving=names.in_order([*entry.leaving, *(node for node in given_up if node in half_made)]),
        refused=names.in_order([*entry.refused, *given_up]),
    )


def after_run(
    entry: PoolNodes, given: PoolNodes, made: Collection[str], unreachable: Collection[str] = ()
) -> PoolNodes:
    """Returns the entry once a run, which was `given` an earlier one, has left the pool with these nodes.

    What was asked for during the run stays asked for. A machine that it could not reach has yet to leave.
    """
    leaving = {*entry.leaving} - ({*given.leaving} - {*unreachable})
    nodes = {*made, *({*entry.nodes} - {*given.nodes})} - leaving
    refused = tuple(node for node in entry.refused if node not in nodes)
    return PoolNodes(nodes=names.in_order(nodes), leaving=names.in_order(leaving), refused=refused)
