"""Measures how soon a new tenant's API answers, with three hosted replicas and with three machines."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2

from benchmarks.creation import DELAYS
from benchmarks.results import Result
from tests.support.site import started


def measure(folder: Path) -> Iterator[Result]:
    hosted, machines = (_until_the_api_answers(folder, is_hosted=each) for each in (True, False))
    yield Result.at_most(
        0.25, "First answer of a hosted API, against three control-plane VMs", hosted, machines
    )


def _until_the_api_answers(folder: Path, *, is_hosted: bool) -> float:
    with started(folder / f"hosted-{is_hosted}") as site, ThreadPoolExecutor(1) as pool:
        # The VIP, or one of the management cluster's load-balancer addresses.
        address = site.address(0, 200) if is_hosted else site.address(1, 2)
        with site.editing() as fleet:
            fleet["management"]["hosting"]["addresses"] = {"acme": address} if is_hosted else {}
        control_plane = {"hosted": is_hosted, "count": 3}
        site.write_tenant("acme", id=1, controlPlane=control_plane, pools={"general": {"count": 3}})
        for each in DELAYS:
            site.sandbox.inject(each)
        began, run = time.perf_counter(), pool.submit(site.tenantry, "up", "--timeout=10m")
        while not (run.done() or _answers(address)):
            time.sleep(0.25)
        seconds = time.perf_counter() - began
        run.result()
    return seconds


def _answers(address: str) -> bool:
    """Any status counts, since there is no login yet. A hosted server gets no request until it is ready."""
    try:
        httpx2.get(f"https://{address}:6443/readyz", verify=False, trust_env=False, timeout=1)
    except httpx2.HTTPError:
        return False
    return True
