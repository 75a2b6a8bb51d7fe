"""Which tenants of a site may take a fleet-wide change now.

Nothing is stored for a rollout as such. Who is done, due or has failed follows from the records, so it
goes on after a restart, and a new commit needs no special case.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from automation.reconciling.record import Inputs, Record


@dataclass(frozen=True)
class Wave:
    admitted: frozenset[str]
    # Those whose failure holds up the rest.
    failed: tuple[str, ...]


def is_due(record: Record, inputs: Inputs) -> bool:
    """Whether something other than its own file has changed since it was applied."""
    applied = record.applied
    return applied is not None and applied.inputs.own == inputs.own and applied.inputs.whole != inputs.whole


def current(
    tenants: Iterable[tuple[Record, Inputs]], edition: str, sizes: Sequence[str], canaries: Sequence[str]
) -> Wave:
    """A tenant that was unwell before goes last and holds up nobody, or any tenant could stop a rollout."""
    done, due, begun, failed, unwell = 0, list[str](), list[str](), list[str](), list[str]()
    for record, inputs in tenants:
        attempt = record.attempt
        if not is_due(record, inputs):
            done += bool(attempt and attempt.gates and attempt.edition == edition)
        elif attempt and attempt.goal == inputs.whole:
            begun.append(record.tenant)
            due += [record.tenant] * attempt.gates
            failed += [record.tenant] * bool(attempt.gates and attempt.failures)
        else:
            (due if gates(record) else unwell).append(record.tenant)
    if failed or not due:
        return Wave(frozenset([*begun, *([] if failed else unwell)]), tuple(sorted(failed)))
    rank = {name: index for index, name in enumerate(canaries)}
    due.sort(key=lambda name: (name not in begun, rank.get(name, len(rank)), name))
    return Wave(frozenset([*begun, *due[: _end_of_wave(done, done + len(due), sizes) - done]]), ())


def gates(record: Record) -> bool:
    """One that an earlier try of a fleet-wide change has failed on still counts."""
    attempt = record.attempt
    return attempt.gates if attempt and not attempt.ok else record.is_ready


def _end_of_wave(done: int, total: int, sizes: Sequence[str]) -> int:
    """The last size repeats."""
    end, remaining = 0, list(sizes)
    while end <= done:
        size = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        end += math.ceil(total * int(size[:-1]) / 100) if size.endswith("%") else int(size)
    return end
