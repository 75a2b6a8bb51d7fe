"""Measures an `up` of one live tenant, and a drift check of ten."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import profiling, rig
from benchmarks.results import Result, medians, timed
from tests.support.controller import running
from tests.support.site import Site, eventually, started

NAMES = [f"t{number}" for number in range(1, 11)]
_SWEEPS = 10


def measure(folder: Path) -> Iterator[Result]:
    with started(folder) as site:
        _grow_to(site, 2)
        yield _one_change(site, *NAMES[:2])
        yield from profiling.of_one_change(site, NAMES[0])
        _grow_to(site, len(NAMES))
        yield from _drift(site)


def _grow_to(site: Site, count: int) -> None:
    for number, name in enumerate(NAMES[:count], 1):
        site.write_tenant(name, id=number, pools=rig.POOLS)
    site.tenantry("up", "--parallel=2")


def _one_change(site: Site, name: str, twin: str) -> Result:
    """Compares `tenantry up` with `pulumi up`. Each has a tenant of its own, as it would for a user."""

    def ours() -> float:
        rig.relabel(site, name)
        return timed(lambda: site.tenantry("up", name))

    def plain() -> float:
        rig.relabel(site, twin)
        return timed(lambda: rig.plain_pulumi(site, twin, "up", "--skip-preview", "--yes"))

    baseline, own = medians(plain, ours)
    return Result.at_most(1.15, "`tenantry up` of one changed tenant", own, baseline)


def _drift(site: Site) -> Iterator[Result]:
    def refresh_each() -> None:
        for name in NAMES:
            rig.plain_pulumi(site, name, "preview", "--refresh", "--expect-no-changes")

    baseline = timed(refresh_each)
    rig.set_runner(site, intervals={"sweep": "2s"})
    with running(site.root / "controller", site.env) as replica:
        before = eventually(lambda: (found := rig.metrics(replica)).get("sweeps_total", 0) >= 2 and found)
        enough = before["sweeps_total"] + _SWEEPS
        after = eventually(lambda: (found := rig.metrics(replica))["sweeps_total"] >= enough and found)
        rig.require_all_ready(replica, len(NAMES))
    seconds, sweeps = (after[name] - before[name] for name in ("sweep_seconds_total", "sweeps_total"))
    yield Result.faster(100, "Drift check of 10 tenants, in the controller", seconds / sweeps, baseline)
    (once,) = medians(lambda: timed(lambda: site.tenantry("drift", "--check")))
    yield Result.faster(20, "Drift check of 10 tenants, by `drift --check`", once, baseline)
