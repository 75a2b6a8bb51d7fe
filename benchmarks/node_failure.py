"""Measures how soon a Node that turns NotReady shows in its tenant's condition and in the metrics."""

import time
from contextlib import closing

import lightkube
from lightkube.resources.core_v1 import Node

from benchmarks.results import medians, timed
from tests.support.controller import Replica
from tests.support.site import Cluster, eventually


def seconds_until_shown(cluster: Cluster, replica: Replica, tenant: str) -> float:
    """Times from the write of the Node to the end of a scrape that shows it, once the API has too."""
    node, sample = max(cluster.nodes()), f'status="False",tenant="{tenant}",type="Ready"}} 1.0'

    def set_ready(status: str) -> None:
        client.patch(Node.Status, node, {"status": {"conditions": [{"type": "Ready", "status": status}]}})

    def is_shown() -> bool:
        return replica.tenant(tenant)["state"] == "NotReady" and sample in replica.ask("/metrics").text

    def fail() -> None:
        deadline = time.monotonic() + 120
        set_ready("False")
        while not is_shown():
            assert time.monotonic() < deadline, "it never showed"
            time.sleep(0.02)
            # Its kubelet is alive, and may have put that right.
            set_ready("False")

    def trial() -> float:
        eventually(lambda: replica.tenant(tenant)["state"] == "Ready")
        seconds = timed(fail)
        set_ready("True")
        return seconds

    with closing(lightkube.Client(lightkube.KubeConfig.from_file(cluster.kubeconfig))) as client:
        seconds = medians(trial)[0]
    eventually(lambda: replica.tenant(tenant)["state"] == "Ready")
    return seconds
