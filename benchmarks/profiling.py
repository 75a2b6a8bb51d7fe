"""Finds where a run spends its time and memory, by watching its processes, beside plain Pulumi's."""

import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
    "the program's preflight and plan, and any imports",
    "the plugins start, diffs, the change itself, and the gate",
    "the state is read, leftovers are swept, and the record is written",
)
_PARTS = {
    "runner": "the runner",
    "warm": "the warm process",
    "engine": "Pulumi",
    "program provider fork": "the program and our provider, with talosctl",
    "plugin": "the other plugins",
}
_ROUNDS = 3

Command = tuple[Sequence[str], Mapping[str, str]]


def of_one_change(site: Site, name: str, twin: str) -> Iterator[Result]:
    ours: Command = [TENANTRY, "up", name], site.env

    def profile(tenant: str, command: Command) -> list[float]:
        rig.relabel(site, tenant)
        return _seconds_of(command)

    def memory() -> tuple[float, float]:
        rig.relabel(site, name)
        return _megabytes_of(ours)

    plain = rig.plain_command(site, twin, *rig.PLAIN_UP)
    rounds = [(profile(name, ours), profile(twin, plain)) for _ in range(_ROUNDS)]
    own, baseline = (map(statistics.median, zip(*side, strict=True)) for side in zip(*rounds, strict=True))
    rows = *(f"Profile: {step}" for step in _STEPS), *(f"Profile: CPU of {part}" for part in _PARTS.values())
    for row, seconds, plain_seconds in zip(rows, own, baseline, strict=True):
        yield Result(row, f"{seconds:.1f} s", f"{plain_seconds:.1f} s", "", "", holds=True)
    peaks = [memory() for _ in range(_ROUNDS)]
    of_the_run, of_the_warm_process = map(statistics.median, zip(*peaks, strict=True))
    yield Result.figure("Profile: peak memory of Pulumi, the program and the plugins", f"{of_the_run:.0f} MB")
    yield Result.figure("Profile: memory of the warm process", f"{of_the_warm_process:.0f} MB")


def _seconds_of(command: Command) -> list[float]:
    """Runs the command, and returns the seconds of each step followed by the CPU seconds of each part."""
    first: dict[str, float] = {}
    last: dict[str, float] = {}
    cpu: dict[psutil.Process, tuple[str, float]] = {}
    started = time.monotonic()
    for roles in _samples(command):
        for process, role in roles.items():
            last[role] = time.monotonic()
            first.setdefault(role, last[role])
            with suppress(psutil.Error):
                # Their children are talosctl, which is too brief to be watched.
                counts_children = role in ("program", "provider", "fork")
                if role != "other":
                    cpu[process] = role, sum(process.cpu_times()[: 4 if counts_children else 2])
    marks = started, first["engine"], first["program"], first["provider"], last["engine"], time.monotonic()
    return [
        *(end - start for start, end in pairwise(marks)),
        *(sum(seconds for role, seconds in cpu.values() if role in part.split()) for part in _PARTS),
    ]


def _megabytes_of(command: Command) -> tuple[float, float]:
    """Returns the peaks of a run and of the warm process. A fork counts with the pages that are its own."""
    peaks: Counter[str] = Counter()
    for roles in _samples(command):
        sizes: Counter[str] = Counter()
        for process, role in roles.items():
            with suppress(psutil.Error):
                size = process.memory_full_info().uss if role == "fork" else process.memory_info().rss
                sizes[role if role in ("runner", "warm") else "run"] += size
        peaks |= sizes
    return peaks["run"] / 10**6, peaks["warm"] / 10**6


def _samples(command: Command) -> Iterator[dict[psutil.Process, str]]:
    """Runs the command, and yields its processes with their roles until it ends."""
    (words, env), quiet = command, subprocess.DEVNULL
    with psutil.Popen(words, env=env, stdout=quiet, stderr=quiet) as root:
        while root.poll() is None:
            roles = {}
            with suppress(psutil.Error):
                roles = {each: _role(each, root) for each in (root, *root.children(recursive=True))}
            yield roles
            time.sleep(0.05)
    assert root.returncode == 0, "the run that was profiled failed"


def _role(process: psutil.Process, root: psutil.Process) -> str:
    """A stub has the role of the program or of our provider, whose work a fork then does."""
    words = [Path(word).name for word in process.cmdline()]
    if words[:1] == ["pulumi"]:
        return "engine"
    if "tenantry.automation.engine.warm.server" in words:
        return "warm" if process.ppid() == root.pid else "fork"
    if "pulumi-language-python-exec" in words:
        return "program"
    if "tenantry.provider" in words:
        return "provider"
    if any(word.startswith("pulumi-resource-") for word in words):
        return "plugin"
    return "runner" if process is root and words else "other"
