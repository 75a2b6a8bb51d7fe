"""Looks for leaks over 200 runs of Pulumi in one controller, some of which a newer commit stops."""

import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import rig
from benchmarks.results import Result
from tests.support.controller import Remote, Replica, running
from tests.support.site import Site, eventually, started

NAMES = ("one", "two")
_RUNS = 200
# Threads and lazy imports come with the first runs.
_WARMING_UP = 10
_RUN_SECONDS = 6


class _Use(NamedTuple):
    megabytes: float
    files: int
    children: int


def measure(folder: Path) -> Iterator[Result]:
    rng = random.Random(1)
    with started(folder, "--no-management") as site:
        for number, name in enumerate(NAMES, 1):
            site.write_tenant(name, id=number)
        site.tenantry("up")
        remote = Remote(site)
        with running(site.root / "controller", site.env) as replica:
            before = _use_after(_WARMING_UP, site, remote, replica, rng)
            after = _use_after(_WARMING_UP + _RUNS, site, remote, replica, rng)
            outcomes = [each["outcome"] for each in replica.events("run-ended")][_WARMING_UP:]
    assert {*outcomes} == {"succeeded", "stopped"}, outcomes
    work = f"After {len(outcomes)} runs, {outcomes.count('stopped')} of them cancelled"
    yield Result.below(before.megabytes * 1.1, f"{work}: memory", after.megabytes, before.megabytes, "MB")
    yield Result.below(before.files + 2, f"{work}: open files", after.files, before.files)
    yield Result.below(before.children, f"{work}: child processes", after.children, before.children)


def _use_after(runs: int, site: Site, remote: Remote, replica: Replica, rng: random.Random) -> _Use:
    def push() -> str:
        for name in NAMES:
            rig.relabel(site, name)
        commit: str = remote.push()
        replica.webhook()
        return commit

    while len(replica.events("run-ended")) < runs:
        commit = push()
        if rng.random() < 1 / 3:
            time.sleep(rng.uniform(0.5, _RUN_SECONDS))
            commit = push()
        replica.wait_for("run-ended", len(NAMES), commit=commit, outcome="succeeded")
    eventually(lambda: rig.metrics(replica)["workers_busy"] == 0)
    time.sleep(2)  # for the last poll of Git
    process = psutil.Process(replica.process.pid)
    children = {*process.children(recursive=True), *replica.processes()}
    return _Use(process.memory_info().rss / 10**6, process.num_fds(), len(children))
