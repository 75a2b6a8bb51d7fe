"""Measures a drift check of ten live tenants, and a change to all of twenty."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import rig
from benchmarks.results import Result, medians, timed
from tests.support.controller import running
from tests.support.site import Site, eventually, started

_NAMES = [f"t{number}" for number in range(1, 21)]
_SWEEPS = 10


def measure(folder: Path) -> Iterator[Result]:
    with started(folder) as site:
        _grow_to(site, 10)
        yield from _drift(site, _NAMES[:10])
        rig.set_runner(site)
        _grow_to(site, 20)
        yield _change_of_defaults(site)


def _grow_to(site: Site, count: int) -> None:
    for number, name in enumerate(_NAMES[:count], 1):
        site.write_tenant(name, id=number, pools=rig.POOLS)
    site.tenantry("up", "--parallel=2")
    rig.plain_project(site, *_NAMES[:count])


def _change_of_defaults(site: Site) -> Result:
    """Gives every node a new label by `tenantry up` with its defaults, and then another by plain Pulumi."""

    def relabel(value: str) -> None:
        with site.editing() as fleet:
            fleet["defaults"]["patches"] = [{"machine": {"nodeLabels": {"example.com/edit": value}}}]

    def ours() -> None:
        summary = site.tenantry("up").stdout
        assert summary.count("ready (1 updated") == len(_NAMES), summary

    def plain(name: str) -> None:
        assert " updated" in rig.plain_pulumi(site, name, *rig.PLAIN_UP)

    relabel("ours")
    own = timed(ours)
    relabel("plain")
    with ThreadPoolExecutor(2) as pool:
        baseline = timed(lambda: list(pool.map(plain, _NAMES)))
    return Result.at_most(0.7, "A change to `defaults`, across 20 live tenants", own, baseline)


def _drift(site: Site, names: Sequence[str]) -> Iterator[Result]:
    def refresh_each() -> None:
        for name in names:
            rig.plain_pulumi(site, name, "preview", "--refresh", "--expect-no-changes")

    baseline = timed(refresh_each)
    rig.set_runner(site, intervals={"sweep": "2s"})
    with running(site.root / "controller", site.env) as replica:
        before = eventually(lambda: (found := rig.metrics(replica)).get("sweeps_total", 0) >= 2 and found)
        enough = before["sweeps_total"] + _SWEEPS
        after = eventually(lambda: (found := rig.metrics(replica))["sweeps_total"] >= enough and found)
        rig.require_all_ready(replica, len(names))
    seconds, sweeps = (after[name] - before[name] for name in ("sweep_seconds_total", "sweeps_total"))
    yield Result.faster(100, "Drift check of 10 tenants, in the controller", seconds / sweeps, baseline)
    (once,) = medians(lambda: timed(lambda: site.tenantry("drift", "--check")))
    yield Result.faster(20, "Drift check of 10 tenants, by `drift --check`", once, baseline)
