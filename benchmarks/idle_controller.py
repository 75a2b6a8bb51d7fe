"""Measures a controller that has nothing to do, while kubelets report as real ones do."""

import hashlib
import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import lightkube
import psutil
from lightkube.resources.core_v1 import Node

from benchmarks import rig
from benchmarks.generated import GeneratedFleet
from tenantry.fleet.schema.runner import Intervals
from tenantry.sites.proxmox.plan import access
from tests.support.controller import Replica
from tests.support.site import Cluster, eventually

SWEEP_SECONDS = Intervals().sweep
_SWEEPS = 2
# So long after a sweep's start, every site's sweep has ended and the next is yet to begin.
_QUIET_AFTER_SECONDS = 45
# A kubelet renews its Lease every 10 s, which nothing here watches, and writes its Node every 5 minutes. For
# three nodes that is a write every 100 s. This is more, so that each sweep's interval has exactly one.
_HEARTBEAT_SECONDS = SWEEP_SECONDS
_PRESSURES = "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"
_IMAGES = 25


class Idle(NamedTuple):
    # In each minute.
    cpu_seconds: float
    megabytes: float
    # To one site, in each sweep.
    requests: float


def measure(fleet: GeneratedFleet, replica: Replica, count: int, *, is_watching: bool) -> Idle:
    """Measures whole sweeps with their pauses, and checks that the controller was doing its job.

    It finds the sweeps in the request log, since asking for the metrics would itself cost CPU.
    """
    site, process = fleet.site, psutil.Process(replica.process.pid)

    def begun() -> int:
        log: str = site.sandbox.folder.request_log.read_text()
        return log.count('"path": "/access/acl"')

    def after_sweep(number: int) -> tuple[float, float, int]:
        eventually(lambda: begun() >= number, 300)
        time.sleep(_QUIET_AFTER_SECONDS)
        # The live tenants' CCMs ask the same site.
        requests = sum(each["principal"].startswith(access.PROVISIONER) for each in site.requests())
        return time.monotonic(), rig.cpu_seconds(process), requests

    if is_watching:
        wait_until_watching(replica, count)
    # The first whole sweep of each site fills the caches.
    eventually(lambda: rig.metrics(replica).get("sweeps_total", 0) >= len(fleet.sites), 300)
    before, upcoming = rig.metrics(replica)["sweeps_total"], begun() + 1
    first, last = after_sweep(upcoming), after_sweep(upcoming + _SWEEPS)
    metrics = rig.metrics(replica)
    assert metrics["sweeps_total"] - before >= _SWEEPS * len(fleet.sites), "not every sweep ended in time"
    assert not is_watching or metrics["watched_tenants"] == count
    rig.require_all_ready(replica, count)
    _require_drift_is_found(fleet, replica)
    assert not replica.events("run-ended") and not replica.events("watch")
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 10**6
    seconds, cpu_seconds, requests = (after - earlier for earlier, after in zip(first, last, strict=True))
    return Idle(cpu_seconds * 60 / seconds, peak, requests / _SWEEPS)


def wait_until_watching(replica: Replica, count: int) -> None:
    deadline = time.monotonic() + 600
    while (watched := rig.metrics(replica).get("watched_tenants", 0)) < count:
        assert time.monotonic() < deadline, f"only {watched:.0f} of {count} tenants are watched"
        time.sleep(5)


def _require_drift_is_found(fleet: GeneratedFleet, replica: Replica) -> None:
    """Checks that drift is found in the last tenant, since a sweep that left some out would seem cheap."""
    name = max(fleet.ledgers)
    right = f"/pool/tenantry/{name}", "--roles", "TenantryCCM", "--users", f"tenantry-{name}-ccm@pve"
    fleet.as_root([name], lambda _: [("pveum", "acl", "delete", *right)])
    replica.wait_until(name, state="Drifted")
    fleet.as_root([name], lambda _: [("pveum", "acl", "modify", *right, "--propagate", "0")])


@contextmanager
def heartbeats(cluster: Cluster) -> Iterator[None]:
    """Gives the Nodes the images and conditions of real ones, and has them report in turn.

    The sandbox's kubelets write a small Node, and only when it changes.
    """
    stopped, names = threading.Event(), list(cluster.nodes())

    def report(name: str) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        times = {"lastHeartbeatTime": now, "lastTransitionTime": "2026-01-01T00:00:00Z"}
        conditions = [
            {
                "type": each,
                "status": "False",
                "reason": f"KubeletHasNo{each}",
                "message": f"it has no {each}",
                **times,
            }
            for each in _PRESSURES
        ]
        client.patch(Node.Status, name, {"status": {"conditions": conditions, "images": _images()}})

    def report_in_turn() -> None:
        for name in itertools.cycle(names):
            if stopped.wait(_HEARTBEAT_SECONDS):
                return
            report(name)

    config = lightkube.KubeConfig.from_file(cluster.kubeconfig)
    with closing(lightkube.Client(config)) as client, ThreadPoolExecutor(1) as thread:
        for name in names:
            report(name)
        reporting = thread.submit(report_in_turn)
        try:
            yield
        finally:
            stopped.set()
        reporting.result()


def _images() -> list[dict[str, object]]:
    names = [f"registry.example.com/platform/image-{number}" for number in range(_IMAGES)]
    return [
        {
            "names": [f"{each}@sha256:{hashlib.sha256(each.encode()).hexdigest()}", f"{each}:v1.0.0"],
            "sizeBytes": 10**8,
        }
        for each in names
    ]
