"""Measures how long new clusters take, on a site that is as slow as a real one is assumed to be."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from benchmarks.results import Result
from tenantry.sandbox.faults import Fault
from tests.support.site import Site, listens, started

_DOWNLOAD, _IMPORT, _BOOT, _JOIN = 30, 15, 30, 60
# Every node goes through each of these delays, in this order.
DELAYS = (
    Fault(task="download", effect="delay", delay=_DOWNLOAD),
    Fault(task="qmcreate", effect="delay", delay=_IMPORT),
    Fault(stage="boot", delay=_BOOT),
    Fault(stage="join", delay=_JOIN),
)
_CRITICAL_PATH = sum(each.delay for each in DELAYS)
# Each step of a run, and the delays that are in it.
_STEPS = {
    "Tenantry and Pulumi start, and make the stack, the CAs and the pool": 0,
    "the images and the VMs are made": _DOWNLOAD + _IMPORT,
    "the nodes are seen to have booted, and get their configs": _BOOT,
    "the sandbox's first etcd and API server start": _JOIN,
    "the other members join etcd one by one, and the workers answer": 0,
    "the Kubernetes plugin starts, and installs the releases": 0,
    "the controllers start, and stay up for their `minReadySeconds`": 0,
}


def measure(folder: Path) -> Iterator[Result]:
    steps = _create(folder, 6)
    yield Result.at_most(1.1, "New cluster of 6 nodes, against its delays", sum(steps), _CRITICAL_PATH)
    for (step, delays), seconds in zip(_STEPS.items(), steps, strict=True):
        yield Result.figure(f"Profile, beyond the delays: {step}", f"{seconds - delays:.1f} s")
    large, small = (sum(_create(folder, nodes)) for nodes in (30, 3))
    yield Result.at_most(1.5, "New cluster of 30 nodes, against one of 3", large, small)


def _create(folder: Path, nodes: int) -> list[float]:
    """Makes a cluster, and returns the seconds of each step."""
    with started(folder / str(nodes)) as site, ThreadPoolExecutor(1) as pool:
        site.write_tenant("acme", id=1, controlPlane={"count": 3}, pools={"general": {"count": nodes - 3}})
        for each in DELAYS:
            site.sandbox.inject(each)
        began, run = time.time(), pool.submit(_progress_of_up, site)
        # A node takes the VIP once its API server is ready.
        while not (run.done() or listens(site.address(1, 2), 6443)):
            time.sleep(0.1)
        served, lines, ended = time.time(), run.result(), time.time()
        configured = max(each.stat().st_mtime for each in site.root.glob("run/disks/*/config.yaml"))

    def times_of(words: str) -> list[float]:
        return [moment for moment, line in lines if words in line]

    assert ended - began > _CRITICAL_PATH, "a delay had no effect"
    made = times_of("creating Image")[0], times_of("created VM")[-1]
    installed = times_of("created Rollout")[-1], times_of("created Release")[-1]
    return [end - start for start, end in pairwise([began, *made, configured, served, *installed, ended])]


def _progress_of_up(site: Site) -> list[tuple[float, str]]:
    with site.running("up") as process:
        lines = [(time.time(), line) for line in process.stderr]
    assert process.returncode == 0, "".join(line for _, line in lines)
    return lines
