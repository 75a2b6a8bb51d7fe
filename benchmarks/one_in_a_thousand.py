"""Measures a pull request and a push that change one live tenant among 1,000."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import generated, rig
from benchmarks.results import Result, medians, timed
from tests.support.controller import Remote, Replica, running
from tests.support.site import Site, eventually, started

LIVE = "live"


def measure(folder: Path) -> Iterator[Result]:
    with started(folder) as site, generated.on_sites(site, 2) as fleet:
        site.write_tenant(LIVE, id=generated.LIVE_IDS[0], pools=rig.POOLS)
        site.tenantry("up")
        rig.plain_project(site, LIVE)
        (alone,) = medians(lambda: timed(lambda: rig.plain_pulumi(site, LIVE, "preview")))
        yield Result.figure("`pulumi preview` in a fleet of one", f"{alone:.2f} s")
        fleet.grow_to(1000, LIVE)
        remote = Remote(site)
        remote.push()
        yield from _one_change(site, remote)


def _one_change(site: Site, remote: Remote) -> Iterator[Result]:
    rig.relabel(site, LIVE)

    def check() -> None:
        assert "affects 1 of 1000" in site.tenantry("preview", "--base=HEAD", "--check", expect=3).stdout

    own, baseline = medians(
        lambda: timed(check), lambda: timed(lambda: rig.plain_pulumi(site, LIVE, "preview"))
    )
    yield Result.at_most(1, "Check of a pull request that changes 1 tenant of 1,000", own, baseline)
    rig.set_runner(site)
    remote.push()
    with running(site.root / "pushes", site.env) as replica:
        replica.wait_for("run-ended", outcome="succeeded")
        eventually(lambda: rig.metrics(replica).get("sweeps_total"))
        (reaction,) = medians(lambda: _reaction(site, remote, replica))
    yield Result.at_most(0.2, "Webhook to the start of `pulumi up`, 1,000 tenants", reaction, baseline)


def _reaction(site: Site, remote: Remote, replica: Replica) -> float:
    process, runs = psutil.Process(replica.process.pid), len(replica.events("run-ended"))
    rig.relabel(site, LIVE)
    remote.push()

    def until_pulumi_starts() -> None:
        deadline = time.monotonic() + 60
        assert replica.webhook() == 202
        while not _runs_up(process):
            assert time.monotonic() < deadline, replica.log.read_text()[-2000:]
            time.sleep(0.02)

    seconds = timed(until_pulumi_starts)
    replica.wait_for("run-ended", runs + 1, outcome="succeeded")
    return seconds


def _runs_up(controller: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any("up" in child.cmdline() for child in controller.children())
    return False
