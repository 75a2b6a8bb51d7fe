"""Finds where one `tenantry up` spends its time, from the lifetimes of its processes."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks import rig
from benchmarks.results import Result
from tests.support.site import TENANTRY, Site

_STEPS = (
    "the runner's imports, bulk read, preflight and plan",
    "Pulumi starts, and derives the state's key",
    "the program's imports, preflight and plan",
    "the plugins start, diffs, the change itself, and the gate",
    "the state is exported, leftovers are swept, and the record is written",
)
_ROUNDS = 3


def of_one_change(site: Site, name: str) -> Iterator[Result]:
    *seconds, megabytes = map(
        statistics.median, zip(*(_watch(site, name) for _ in range(_ROUNDS)), strict=True)
    )
    for step, each in zip(_STEPS, seconds, strict=True):
        yield Result.figure(f"Profile: {step}", f"{each:.1f} s")
    yield Result.figure("Profile: peak memory of Pulumi, the program and the plugins", f"{megabytes:.0f} MB")


def _watch(site: Site, name: str) -> list[float]:
    """Runs one `up`, and returns the seconds of each step followed by the peak megabytes."""
    rig.relabel(site, name)
    first: dict[str, float] = {}
    last: dict[str, float] = {}
    peak, started = 0, time.monotonic()
    quiet = subprocess.DEVNULL
    with psutil.Popen([TENANTRY, "up", name], env=site.env, stdout=quiet, stderr=quiet) as runner:
        while runner.poll() is None:
            with suppress(psutil.Error):
                family = runner.children(recursive=True)
                for role in map(_role, family):
                    last[role] = time.monotonic()
                    first.setdefault(role, last[role])
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.05)
    assert runner.returncode == 0, "the run that was profiled failed"
    marks = started, first["engine"], first["program"], first["plugin"], last["engine"], time.monotonic()
    return [*(end - start for start, end in pairwise(marks)), peak / 10**6]


def _role(process: psutil.Process) -> str:
    words = [Path(word).name for word in process.cmdline()]
    if words[:1] == ["pulumi"] and "up" in words:
        return "engine"
    if "pulumi-language-python-exec" in words:
        return "program"
    return "plugin" if any(word.startswith("pulumi-resource-") for word in words) else "other"
