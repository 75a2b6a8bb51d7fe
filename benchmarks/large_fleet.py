"""Measures the controller and the commands with one live tenant among 100, and then among 1,000."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import generated, rig
from benchmarks.results import Result, medians, timed
from tests.support.controller import Remote, Replica, running
from tests.support.site import Site, eventually, run, started

LIVE = "live"
# The first blocks hold the sandbox's own addresses.
_FIRST_ID = 4
_SWEEPS = 2
# Twice as long as a sweep on a slow machine, since one that outlasts its interval is not counted.
_SWEEP_SECONDS = {100: 6, 1000: 60}


class _Idle(NamedTuple):
    cpu_seconds: float
    megabytes: float
    requests: float


def measure(folder: Path) -> Iterator[Result]:
    with started(folder) as site:
        with site.editing() as fleet:
            fleet["sites"]["dc1"]["network"]["prefix"] = 26
        site.write_tenant(LIVE, id=_FIRST_ID, pools=rig.POOLS)
        site.tenantry("up")
        remote = Remote(site)
        generated.add(site, LIVE, range(_FIRST_ID + 1, _FIRST_ID + 100))
        small_validation, small = _validation(site), _idle(site, remote, 100)
        generated.add(site, LIVE, range(_FIRST_ID + 100, _FIRST_ID + 1000))
        large = _idle(site, remote, 1000)
        work = "Idle controller, 1,000 tenants against 100"
        yield Result.at_most(12, f"{work}: CPU per sweep", large.cpu_seconds, small.cpu_seconds)
        yield Result.below(300, f"{work}: peak memory", large.megabytes, small.megabytes, "MB")
        yield Result.below(
            small.requests, f"{work}: Proxmox requests per sweep", large.requests, small.requests
        )
        yield Result.at_most(10, "`validate`, 1,000 tenants against 100", _validation(site), small_validation)
        yield _help()


def _validation(site: Site) -> float:
    return medians(lambda: timed(lambda: site.tenantry("validate")))[0]


def _help() -> Result:
    imports = run(
        sys.executable, "-X", "importtime", "-m", "tenantry.automation", "--help"
    ).stderr.splitlines()
    count = sum("pulumi" in line for line in imports)
    return Result("Pulumi modules that `--help` imports", str(count), "", "", "none", count == 0)


def _idle(site: Site, remote: Remote, count: int) -> _Idle:
    """Measures an idle controller, from the start of one sweep to that of a later one.

    It finds those starts in the request log, since asking for the metrics would itself cost CPU.
    """

    def begun() -> int:
        log: str = site.sandbox.folder.request_log.read_text()
        return log.count('"path": "/access/acl"')

    def ended() -> float:
        return rig.metrics(replica).get("sweeps_total", 0)

    def at_sweep(number: int) -> tuple[float, int]:
        eventually(lambda: begun() >= number, 300)
        cpu = rig.cpu_seconds(process)
        time.sleep(2)  # until the rest of the sweep's requests are logged
        return cpu, len(site.requests())

    rig.set_runner(site, intervals={"sweep": f"{_SWEEP_SECONDS[count]}s"})
    remote.push()
    with running(site.root / f"idle-{count}", site.env) as replica:
        process = psutil.Process(replica.process.pid)
        # The first whole sweep fills the caches.
        before, upcoming = eventually(ended, 300), begun() + 1
        first, last = at_sweep(upcoming), at_sweep(upcoming + _SWEEPS)
        whole = ended() - before
        assert whole >= _SWEEPS, f"only {whole:.0f} of {_SWEEPS} sweeps ended in {_SWEEP_SECONDS[count]} s"
        rig.require_all_ready(replica, count)
        # A sweep goes in order of name, so this tenant is the last.
        _require_drift_is_found(site, replica, max(each.stem for each in site.fleet.glob("tenants/g*")))
        assert not replica.events("run-ended")
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 10**6
    return _Idle((last[0] - first[0]) / _SWEEPS, peak, (last[1] - first[1]) / _SWEEPS)


def _require_drift_is_found(site: Site, replica: Replica, name: str) -> None:
    """Checks that a sweep finds drift, since a sweep that left tenants out would seem cheap."""
    acl = f"pveum acl {{}} /pool/tenantry/{name} --roles TenantryCCM --users tenantry-{name}-ccm@pve"
    site.sandbox.as_root(acl.format("delete"))
    replica.wait_until(name, state="Drifted")
    site.sandbox.as_root(acl.format("modify") + " --propagate 0")
