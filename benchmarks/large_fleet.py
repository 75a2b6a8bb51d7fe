"""Measures the idle controller and the commands, as a fleet on ten sites grows from 100 tenants to 5,000."""

import resource
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import generated, idle_controller, node_failure, released_fleet, rig
from benchmarks.generated import GeneratedFleet
from benchmarks.idle_controller import SWEEP_SECONDS, Idle
from benchmarks.results import Result, medians, timed
from tests.support import release
from tests.support.controller import Remote, running
from tests.support.site import Site, run, started

# The generated tenants are modelled on the first. The second's Node fails, which must be no other's failure.
MODEL, FAILING = "live", "failing"


def measure(folder: Path) -> Iterator[Result]:
    # The model's API and the relay in front of it take a connection from each tenant.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with started(folder) as site, generated.on_sites(site, 10) as fleet:
        for name, number in zip((MODEL, FAILING), generated.LIVE_IDS, strict=True):
            site.write_tenant(name, id=number, pools=rig.POOLS)
        site.tenantry("up")
        remote = Remote(site)
        with idle_controller.heartbeats(site.cluster(MODEL)):
            yield from _while_growing(fleet, remote)


def _while_growing(fleet: GeneratedFleet, remote: Remote) -> Iterator[Result]:
    site = fleet.site

    def idle_at(count: int) -> Idle:
        fleet.grow_to(count, MODEL)
        remote.push()
        with running(site.root / f"idle-{count}", site.env) as replica:
            return idle_controller.measure(fleet, replica, count, is_watching=True)

    at_100, validation_at_100 = idle_at(100), _validation(site)
    at_500, at_1000 = idle_at(500), idle_at(1000)
    yield from _growth("1,000 tenants against 100", at_1000, at_100, times=12, megabytes=300)
    yield Result.at_most(10, "`validate`, 1,000 tenants against 100", _validation(site), validation_at_100)
    yield _help()
    yield _against_the_release(fleet, at_1000)
    with running(site.root / "failure", site.env) as replica:
        idle_controller.wait_until_watching(replica, 1000)
        seconds = node_failure.seconds_until_shown(site.cluster(FAILING), replica, FAILING)
    work = "From a Node turning NotReady to its condition and metric, among 1,000 tenants"
    yield Result.at_most(1 / 20, work, seconds, SWEEP_SECONDS)
    yield from _growth("5,000 tenants against 500", idle_at(5000), at_500, times=10, megabytes=600)


def _growth(sizes: str, large: Idle, small: Idle, *, times: int, megabytes: int) -> Iterator[Result]:
    work = f"Idle controller, {sizes}"
    yield Result.at_most(times, f"{work}: CPU in a minute", large.cpu_seconds, small.cpu_seconds)
    yield Result.below(megabytes, f"{work}: peak memory", large.megabytes, small.megabytes, "MB")
    yield Result.below(
        small.requests, f"{work}: requests to a site per sweep", large.requests, small.requests
    )


def _against_the_release(fleet: GeneratedFleet, own: Idle) -> Result:
    command, root, count = release.install(), fleet.site.root, len(fleet.ledgers)
    # Outside the sandbox's checkout, so that the release follows the folder itself.
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as outside,
        released_fleet.lent(fleet, command, Path(outside)) as folder,
        running(root / "released", fleet.site.env, f"--fleet={folder}", command=command) as replica,
    ):
        released = idle_controller.measure(fleet, replica, count, is_watching=False)
    work = "Idle CPU in a minute for 1,000 tenants, against the release"
    return Result.at_most(1 / 5, work, own.cpu_seconds, released.cpu_seconds * 1000 / count)


def _validation(site: Site) -> float:
    return medians(lambda: timed(lambda: site.tenantry("validate")))[0]


def _help() -> Result:
    imports = run(
        sys.executable, "-X", "importtime", "-m", "tenantry.automation", "--help"
    ).stderr.splitlines()
    count = sum("pulumi" in line for line in imports)
    return Result("Pulumi modules that `--help` imports", str(count), "", "", "none", count == 0)
