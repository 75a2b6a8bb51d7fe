"""Measures a change of one label, by `tenantry up` and by the controller, against plain `pulumi up`."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import profiling, rig
from benchmarks.costs import Cost, adopting_orphans, cost_of, median_costs
from benchmarks.results import Result
from tests.support.controller import Remote, Replica, running
from tests.support.site import Site, eventually, started

# Each side has a tenant of its own, as it would for a user.
_OURS, _TWIN = "ours", "twin"


def measure(folder: Path) -> Iterator[Result]:
    with started(folder) as site:
        for number, name in enumerate((_OURS, _TWIN), 1):
            site.write_tenant(name, id=number, pools=rig.POOLS)
        rig.set_runner(site)
        site.tenantry("up")
        rig.plain_project(site, _TWIN)
        with adopting_orphans():
            yield from _by_the_command(site)
            yield from profiling.of_one_change(site, _OURS, _TWIN)
            yield from _by_the_controller(site)


def _by_plain_pulumi(site: Site, controller: int | None = None) -> Cost:
    rig.relabel(site, _TWIN)
    return cost_of(lambda: rig.plain_pulumi(site, _TWIN, *rig.PLAIN_UP), apart_from=controller)


def _by_the_command(site: Site) -> Iterator[Result]:
    def up() -> None:
        assert "ready (1 updated" in site.tenantry("up", _OURS).stdout

    def ours() -> Cost:
        rig.relabel(site, _OURS)
        return cost_of(up)

    baseline, own = median_costs(lambda: _by_plain_pulumi(site), ours)
    work = "A one-label change, by `tenantry up`"
    yield Result.at_most(1, f"{work}: wall time", own.wall, baseline.wall)
    yield Result.beside(f"{work}: CPU", own.cpu, baseline.cpu)


def _by_the_controller(site: Site) -> Iterator[Result]:
    rig.set_runner(site, tenants={_TWIN: {"paused": True}})
    remote = Remote(site)
    with running(site.root / "controller", site.env) as replica:
        eventually(lambda: rig.metrics(replica).get("sweeps_total"))
        # The first run starts the warm process.
        _after_a_push(site, remote, replica)
        baseline, own = median_costs(
            lambda: _by_plain_pulumi(site, replica.process.pid), lambda: _after_a_push(site, remote, replica)
        )
    work = "A one-label change, from the controller's webhook to Ready"
    yield Result.at_most(0.7, f"{work}: wall time", own.wall, baseline.wall)
    yield Result.at_most(0.7, f"{work}: CPU", own.cpu, baseline.cpu)


def _after_a_push(site: Site, remote: Remote, replica: Replica) -> Cost:
    """Measures from the webhook, and so counts the fetch that fills the queue too."""
    rig.relabel(site, _OURS)
    commit = remote.push()

    def until_the_run_ends() -> None:
        deadline = time.monotonic() + 120
        assert replica.webhook() == 202
        while not replica.events("run-ended", commit=commit):
            assert time.monotonic() < deadline, replica.log.read_text()[-2000:]
            time.sleep(0.03)

    cost = cost_of(until_the_run_ends)
    view = replica.tenant(_OURS)
    assert (view["state"], view["commit"], view["runs"][0]["changes"]) == ("Ready", commit, "1 updated"), view
    return cost
