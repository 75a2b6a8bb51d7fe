"""Works out which tenants of a site may take a fleet-wide change now.

Nothing is stored for a rollout as such. Who is done, due or has failed follows from the records, so it
goes on after a restart, and a new commit needs no special case.

A tenant with windows takes a change in up to two steps, and each goes in waves: at once what disrupts
nothing, and the rest in its window. In between it holds up nobody, and vouches for nobody's disruption.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tenantry.automation.reconcile.record import Attempt, Inputs, TenantRecord


@dataclass(frozen=True)
class Wave:
    admitted: frozenset[str]
    # The tenants whose failure holds up the rest.
    failed: tuple[str, ...]
    # The admitted tenants whose failure would hold up the rest.
    gating: frozenset[str] = frozenset()


def is_due(record: TenantRecord, inputs: Inputs, *, may_disrupt: bool = False) -> bool:
    """Returns whether it has yet to take a change other than of its own file, and can take that now."""
    applied, deferred = record.applied, record.deferred
    if applied is None or applied.inputs.own != inputs.own:
        return False
    return applied.inputs.whole != inputs.whole or bool(may_disrupt and deferred and deferred.in_waves)


def current(
    tenants: Iterable[tuple[TenantRecord, Inputs | None]],
    fleet_digest: str,
    sizes: Sequence[str],
    canaries: Sequence[str],
    may_disrupt: Callable[[str], bool] = lambda _: True,
) -> Wave:
    """Returns the current wave of one site's tenants. `may_disrupt` says whether a tenant is in its window.

    A tenant that was unhealthy before goes last and holds up nobody, or any tenant could stop a rollout.
    """
    # These are keyed by whether a tenant's failure would hold up the others. `half_done` waits for a window.
    done, half_done = {True: 0, False: 0}, {True: 0, False: 0}
    begun, failed, due = set[str](), list[str](), dict[bool, list[str]]({True: [], False: []})
    for record, inputs in tenants:
        attempt, name = record.attempt or Attempt(goal="", ok=True), record.tenant
        is_current_attempt = inputs is not None and attempt.goal == inputs.whole and not attempt.ok
        is_behind = inputs is not None and is_due(record, inputs, may_disrupt=True)
        if (
            attempt.gates
            and attempt.failures
            and (attempt.fleet_digest == fleet_digest or (is_current_attempt and is_behind))
        ):
            failed.append(name)
        if inputs and is_behind and (may_disrupt(name) or _can_go_on_outside_a_window(record, inputs)):
            if is_current_attempt:
                begun.add(name)
            if not (is_current_attempt and attempt.failures and not attempt.gates):
                due[_gates(record)].append(name)
        elif attempt.ok and attempt.fleet_digest == fleet_digest:
            (half_done if is_behind else done)[attempt.gates] += 1
    if failed:
        return Wave(frozenset(begun), tuple(sorted(failed)))
    any_healthy, rank = bool(due[True]), {name: index for index, name in enumerate(canaries)}
    queued = sorted(due[any_healthy], key=lambda name: (name not in begun, rank.get(name, len(rank)), name))

    def room_for(name: str) -> int:
        proven = done[any_healthy] + (0 if may_disrupt(name) else half_done[any_healthy])
        return _end_of_wave(proven, proven + len(queued), sizes) - proven

    admitted = [name for place, name in enumerate(queued) if place < room_for(name)]
    # If none is healthy, someone still has to show that the change works.
    gating = admitted if any_healthy or not done[True] else []
    return Wave(frozenset([*begun, *admitted]), (), frozenset(gating))


def _can_go_on_outside_a_window(record: TenantRecord, inputs: Inputs) -> bool:
    is_blocked = record.deferred is not None and record.deferred.blocked_goal == inputs.whole
    return is_due(record, inputs, may_disrupt=False) and not is_blocked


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
