"""Works out which tenants of a site may take a fleet-wide change now.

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
    # The tenants whose failure holds up the rest.
    failed: tuple[str, ...]
    # The admitted tenants whose failure would hold up the rest.
    gating: frozenset[str] = frozenset()


def is_due(record: TenantRecord, inputs: Inputs) -> bool:
    """Returns whether something other than its own file has changed since it was applied."""
    applied = record.applied
    return applied is not None and applied.inputs.own == inputs.own and applied.inputs.whole != inputs.whole


def current(
    tenants: Iterable[tuple[TenantRecord, Inputs | None]],
    fleet_digest: str,
    sizes: Sequence[str],
    canaries: Sequence[str],
) -> Wave:
    """Returns the current wave of one site's tenants.

    A tenant that was unhealthy before goes last and holds up nobody, or any tenant could stop a rollout.
    """
    # `done` and `due` are keyed by whether a tenant's failure would hold up the others.
    done, rank = {True: 0, False: 0}, {name: index for index, name in enumerate(canaries)}
    begun, failed, due = set[str](), list[str](), dict[bool, list[str]]({True: [], False: []})
    for record, inputs in tenants:
        attempt, name = record.attempt or Attempt(goal="", ok=True), record.tenant
        is_current_attempt = inputs is not None and attempt.goal == inputs.whole
        if (
            attempt.gates
            and attempt.failures
            and (
                attempt.fleet_digest == fleet_digest
                or (inputs and is_current_attempt and is_due(record, inputs))
            )
        ):
            failed.append(name)
        if inputs and is_due(record, inputs):
            if is_current_attempt:
                begun.add(name)
            if not (is_current_attempt and attempt.failures and not attempt.gates):
                due[_gates(record)].append(name)
        elif attempt.ok and attempt.fleet_digest == fleet_digest:
            done[attempt.gates] += 1
    if failed:
        return Wave(frozenset(begun), tuple(sorted(failed)))
    any_healthy = bool(due[True])
    queued = sorted(due[any_healthy], key=lambda name: (name not in begun, rank.get(name, len(rank)), name))
    room = (
        _end_of_wave(done[any_healthy], done[any_healthy] + len(queued), sizes) - done[any_healthy]
        if queued
        else 0
    )
    # If none is healthy, someone still has to show that the change works.
    gating = queued[:room] if any_healthy or not done[True] else []
    return Wave(frozenset([*begun, *queued[:room]]), (), frozenset(gating))


def _gates(record: TenantRecord) -> bool:
    """Returns whether the next wave waits for this tenant. After a failed attempt, that stays as it was."""
    attempt = record.attempt
    return attempt.gates if attempt and not attempt.ok else record.status_of("Ready") != "False"


def _end_of_wave(done: int, total: int, sizes: Sequence[str]) -> int:
    """Returns how many tenants are done once the current wave has ended. The last size repeats."""
    end, remaining = 0, list(sizes)
    while end <= done:
        size = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        end += math.ceil(total * int(size[:-1]) / 100) if size.endswith("%") else int(size)
    return end
