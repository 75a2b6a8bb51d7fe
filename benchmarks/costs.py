"""Measures the wall time of a piece of work, and the CPU time of every process that takes part in it."""

import ctypes
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from benchmarks import rig
from benchmarks.results import timed

_PR_SET_CHILD_SUBREAPER = 36


class Cost(NamedTuple):
    wall: float
    cpu: float


@contextmanager
def adopting_orphans() -> Iterator[None]:
    """Keeps the time of a process that outlives its parent, as a plugin may, among this one's descendants.

    Start the sandbox before, or it would be adopted and counted too.
    """
    prctl = ctypes.CDLL(None).prctl
    assert prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def cost_of(work: Callable[[], object], *, apart_from: int | None = None) -> Cost:
    """Counts all of this process's descendants, living or not, but for the family of `apart_from`."""
    before = _cpu_below(psutil.Process(), apart_from)
    wall = timed(work)
    return Cost(wall, _cpu_below(psutil.Process(), apart_from) - before)


def median_costs(*trials: Callable[[], Cost], rounds: int = 5) -> list[Cost]:
    """Returns each trial's median cost. The trials alternate, so that other load affects all alike."""
    costs = [[trial() for trial in trials] for _ in range(rounds)]
    return [_median(column) for column in zip(*costs, strict=True)]


def _median(costs: Sequence[Cost]) -> Cost:
    return Cost(statistics.median(each.wall for each in costs), statistics.median(each.cpu for each in costs))


def _cpu_below(root: psutil.Process, apart_from: int | None) -> float:
    """Starts again if a process is reaped meanwhile, since its time then moves to its parent's."""
    while True:
        with suppress(psutil.NoSuchProcess):
            family = {*root.children(recursive=True)}
            if apart_from:
                other = psutil.Process(apart_from)
                family -= {other, *other.children(recursive=True)}
            seconds = sum(map(rig.cpu_seconds, family)) + sum(root.cpu_times()[2:4])
            if all(each.is_running() for each in family):
                return seconds
