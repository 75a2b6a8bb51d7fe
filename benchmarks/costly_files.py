"""Measures what the worst tenant files cost, each in a process of its own. It needs no sandbox."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.results import Result
from tenantry.fleet.loading import digests
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import costly_files, fleets


class _Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float
    kilobytes_printed: float


# Each measure's title, unit and limit, in the order of `_Cost`.
_TARGETS = (("CPU", "s", 1), ("memory", "MB", 100), ("output", "kB", 100))


def measure(folder: Path) -> Iterator[Result]:
    plain = fleets.write(folder / "plain")
    files = {
        file.__name__: fleets.write(folder / file.__name__, {"acme": file().encode()})
        for file in costly_files.ALL
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        costs = {name: pool.submit(_cost, plain, each).result() for name, each in files.items()}
    for index, (title, unit, limit) in enumerate(_TARGETS):
        most, name = max((cost[index], name) for name, cost in costs.items())
        work = f"The worst of {len(costs)} costly tenant files: {title}"
        figure = f"{most:.{2 if most < 10 else 0}f} {unit}"
        yield Result(work, figure, "", name.replace("_", " "), f"at most {limit} {unit}", most <= limit)


def _cost(plain: Path, folder: Path) -> _Cost:
    """Loads and digests a fleet, as the controller does with each commit."""
    load_fleet(plain)  # builds the schemas, which is paid for once
    megabytes, started = _peak_megabytes(), time.process_time()
    fleet = load_fleet(folder)
    printed = "\n".join(map(str, fleet.findings_for("acme"))).encode()
    for tenant in fleet.tenants.values():
        digests.fingerprint(tenant)
        digests.own_fingerprint(tenant)
    return _Cost(time.process_time() - started, _peak_megabytes() - megabytes, len(printed) / 1000)


def _peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 10**6
