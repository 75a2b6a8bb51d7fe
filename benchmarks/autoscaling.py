"""Measures how long a pod waits for a new node, on a site that is as slow as a real one is assumed to be."""

import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from benchmarks.creation import DELAYS
from benchmarks.results import Result
from tests.support.autoscaling import await_pool, pods_for, running_on, scaled_pool, serving_autoscalers
from tests.support.controller import Remote
from tests.support.site import eventually, started

# The site has one host, which has the image already.
_DELAYS = [each for each in DELAYS if each.task != "download"]


def measure(folder: Path) -> Iterator[Result]:
    """The autoscaler has its default timings. Its own delay is measured: it ends when its order is taken."""
    with started(folder) as site:
        with site.editing() as fleet:
            fleet["sites"]["dc1"]["hosts"] = ["pve1"]
        remote = Remote(site)
        with serving_autoscalers(site) as replica:
            site.write_tenant("acme", id=1, pools={"web": scaled_pool("web", 3)})
            commit = remote.push()
            replica.webhook()
            replica.wait_until("acme", state="Ready", commit=commit)
            cluster = site.cluster("acme")
            await_pool(cluster, "web")
            for each in _DELAYS:
                site.sandbox.inject(each)
            of_the_site = sum(each.delay for each in _DELAYS)
            cluster.apply(pods_for("web", 1))
            pending = time.time()
            (order,) = replica.wait_for("order")
            its_own = datetime.fromisoformat(order["time"]).timestamp() - pending
            # The scheduler binds the pod as soon as the Node is Ready, labelled and rid of its taints.
            cluster.kubectl(
                "wait", "pods", "--selector=app=web", "--for=condition=PodScheduled", "--timeout=10m"
            )
            seconds = time.time() - pending
            eventually(lambda: running_on(cluster, "web") == ["acme-web-1"])
    assert seconds > of_the_site + its_own, "a delay had no effect"
    yield Result.at_most(
        1.15,
        "From an Unschedulable pod to its Ready node, against the site's delays and the autoscaler's own",
        seconds,
        of_the_site + its_own,
    )
