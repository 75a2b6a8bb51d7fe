"""Measures how long new clusters take, on a site that is as slow as a real one is assumed to be."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.results import Result, timed
from tenantry.sandbox.faults import Fault
from tests.support.site import started

# Every node goes through each of these delays, in this order.
DELAYS = (
    Fault(task="download", effect="delay", delay=30),
    Fault(task="qmcreate", effect="delay", delay=15),
    Fault(stage="boot", delay=30),
    Fault(stage="join", delay=60),
)
_CRITICAL_PATH = sum(each.delay for each in DELAYS)


def measure(folder: Path) -> Iterator[Result]:
    yield Result.at_most(
        1.1, "New cluster of 6 nodes, against its delays", _create(folder, 6), _CRITICAL_PATH
    )
    yield Result.at_most(
        1.5, "New cluster of 30 nodes, against one of 3", _create(folder, 30), _create(folder, 3)
    )


def _create(folder: Path, nodes: int) -> float:
    with started(folder / str(nodes)) as site:
        site.write_tenant("acme", id=1, controlPlane={"count": 3}, pools={"general": {"count": nodes - 3}})
        for each in DELAYS:
            site.sandbox.inject(each)
        seconds = timed(lambda: site.tenantry("up"))
    assert seconds > _CRITICAL_PATH, "a delay had no effect"
    return seconds
