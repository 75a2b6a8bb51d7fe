"""Which tenants of a site may take a fleet-wide change now.

Nothing is stored for a rollout as such. Who is done, due or has failed follows from the records, so it
goes on after a restart, and a new commit needs no special case.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tenantry.automation.reconcile.record import Attempt, Inputs, TenantRecord


@dataclass(frozen=True)
class Wave:
    admitted: frozenset[str]
    # Those whose failure holds up the rest.
    failed: tuple[str, ...]
    # Those of the admitted whose failure would.
    gating: frozenset[str] = frozenset()


def is_due(record: TenantRecord, inputs: Inputs) -> bool:
    """Whether something other than its own file has changed since it was applied."""
    applied = record.applied
    return applied is not None and applied.inputs.own == inputs.own and applied.inputs.whole != inputs.whole


def current(
    tenants: Iterable[tuple[TenantRecord, Inputs | None]],
    edition: str,
    sizes: Sequence[str],
    canaries: Sequence[str],
) -> Wave:
    """A tenant that was unwell before goes last and holds up nobody, or any tenant could stop a rollout."""
    done, rank = {True: 0, False: 0}, {name: index for index, name in enumerate(canaries)}
    begun, failed, due = set[str](), list[str](), dict[bool, list[str]]({True: [], False: []})
    for record, inputs in tenants:
        attempt, name = record.attempt or Attempt(goal="", ok=True), record.tenant
        is_now = inputs is not None and attempt.goal == inputs.whole
        if (
            attempt.gates
            and attempt.failures
            and (attempt.edition == edition or (inputs and is_now and is_due(record, inputs)))
        ):
            failed.append(name)
        if inputs and is_due(record, inputs):
            begun |= {name} if is_now else set()
            if not (is_now and attempt.failures and not attempt.gates):
                due[_gates(record)].append(name)
        elif attempt.ok and attempt.edition == edition:
            done[attempt.gates] += 1
    if failed:
        return Wave(frozenset(begun), tuple(sorted(failed)))
    are_well = bool(due[True])
    line = sorted(due[are_well], key=lambda name: (name not in begun, rank.get(name, len(rank)), name))
    room = _end_of_wave(done[are_well], done[are_well] + len(line), sizes) - done[are_well] if line else 0
    # If none is well, someone still has to show that the change works.
    gating = line[:room] if are_well or not done[True] else []
    return Wave(frozenset([*begun, *line[:room]]), (), frozenset(gating))


def _gates(record: TenantRecord) -> bool:
    """One that an earlier try of a fleet-wide change has failed on still does."""
    attempt = record.attempt
    return attempt.gates if attempt and not attempt.ok else record.status_of("Ready") != "False"


def _end_of_wave(done: int, total: int, sizes: Sequence[str]) -> int:
    """The last size repeats."""
    end, remaining = 0, list(sizes)
    while end <= done:
        size = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        end += math.ceil(total * int(size[:-1]) / 100) if size.endswith("%") else int(size)
    return end
