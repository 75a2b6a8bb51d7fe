"""The simulated autoscaler's loop against the real service, in a cluster that is only a list of objects."""

import asyncio
from collections import defaultdict
from types import SimpleNamespace

import pytest

from tenantry.fleet.plan.autoscaler import flags
from tenantry.fleet.scaling.record import PoolNodes
from tenantry.fleet.schema.autoscaler import Autoscaler as Settings
from tenantry.sandbox.kubernetes.containers import ExitError
from tenantry.sandbox.workloads.autoscaler.loop import Autoscaler
from tenantry.sandbox.workloads.autoscaler.options import Options
from tests.support.autoscaled_fleet import SHAPE

# Every object was made at the epoch, and the loop starts this much later.
MADE, START = "1970-01-01T00:00:00Z", 100
PATIENCE = 30 * 60


def options(*more):
    arguments = [*flags(Settings(address="127.0.0.1:1")), *more]
    spec = {"command": ["/cluster-autoscaler"], "image": "cluster-autoscaler:v1.36.1"}
    return Options.of(SimpleNamespace(spec=spec, arguments=arguments))


def pod(cpu):
    spec = {
        "containers": [{"resources": {"requests": {"cpu": cpu}}}],
        "tolerations": [{"operator": "Exists"}],
    }
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return {"metadata": {"creationTimestamp": MADE}, "spec": spec, "status": {"conditions": [verdict]}}


class Cluster:
    def __init__(self):
        self.objects, self.reasons = defaultdict(list), []

    def all(self, kind):
        return self.objects[kind]

    async def report(self, reason, message, **_):
        self.reasons.append(reason)

    async def update_node(self, name, change):
        change(next(each for each in self.all("nodes") if each["metadata"]["name"] == name)["spec"])

    async def write_status(self, text):
        pass


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def loop(fleet, dial, cluster):
    """Runs one turn at so many seconds from the start, and returns the pool's entry."""
    autoscaler = Autoscaler(dial(), cluster, options(), print)

    def loop(seconds):
        asyncio.run(autoscaler.run_once(START + seconds))
        return fleet.pools["acme"].entry

    return loop


def test_a_flag_that_is_not_simulated_fails():
    with pytest.raises(ExitError, match="unknown flag: --balance"):
        options("--balance-similar-node-groups=true")


@pytest.mark.parametrize(("overhead", "nodes"), [("0", 2), ("200m", 4), ("1100m", 0)])
def test_daemon_sets_take_room_on_each_new_node(cluster, loop, overhead, nodes):
    cluster.objects["pods"] = [pod("900m")] * 4
    cluster.objects["daemonsets"] = [{"metadata": {"uid": "1"}, "spec": {"template": pod(overhead)}}]
    assert len(loop(0).nodes) == len(loop(10).nodes) == nodes


@pytest.mark.parametrize("taint", ["node.cilium.io/agent-not-ready", None])
def test_a_node_that_is_ready_but_lacks_its_network_or_labels_is_not_doubled(fleet, cluster, loop, taint):
    wanted = pod("1")
    wanted["spec"] |= {"nodeSelector": SHAPE.labels, "tolerations": [{"key": "only", "value": "web"}]}
    cluster.objects["pods"] = [wanted]
    assert loop(0).nodes == ("acme-web-1",)
    fleet.ids = {"acme-web-1": "id"}
    cluster.objects["nodes"] = [
        {
            "metadata": {
                "name": "acme-web-1",
                "labels": SHAPE.labels if taint else {},
                "creationTimestamp": MADE,
            },
            "spec": {"providerID": "id", "taints": [{"key": taint, "effect": "NoSchedule"}] if taint else []},
            "status": {
                "allocatable": {"cpu": "2", "memory": "4Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": MADE}],
            },
        }
    ]
    assert loop(10).nodes == ("acme-web-1",)


def test_an_order_that_times_out_is_taken_back(cluster, loop):
    cluster.objects["pods"] = [pod("1")]
    assert loop(0).nodes == loop(PATIENCE).nodes == ("acme-web-1",)
    assert loop(PATIENCE + 1) == PoolNodes(leaving=("acme-web-1",))
    assert cluster.reasons == ["ScaledUpGroup", "ScaleUpTimedOut"]


def test_a_machine_that_never_registers_is_removed(fleet, cluster, loop):
    fleet.has(nodes=("acme-web-1",))
    assert loop(0).nodes == loop(PATIENCE).nodes == ("acme-web-1",)
    assert loop(PATIENCE + 1) == PoolNodes(leaving=("acme-web-1",))
    assert cluster.reasons == ["DeleteUnregistered"]


def test_a_pool_without_room_is_left_alone_for_five_minutes(fleet, cluster, loop):
    cluster.objects["pods"] = [pod("1")]
    loop(0)
    fleet.has(refused=("acme-web-1",))
    assert loop(10) == loop(309) == PoolNodes()
    assert "ScaleUpFailed" in cluster.reasons
    assert loop(310).nodes == ("acme-web-1",)


@pytest.mark.parametrize(("more", "is_doomed"), [([], False), (["--scale-down-unready-enabled=true"], True)])
def test_a_dead_node_is_left_to_healing(fleet, dial, cluster, more, is_doomed):
    async def two_turns():
        for seconds in (0, 3600):
            await autoscaler.run_once(START + seconds)
        return "acme-web-1" in autoscaler.scale_down.removals

    fleet.has(nodes=("acme-web-1",))
    fleet.ids = {"acme-web-1": "id"}
    metadata = {"name": "acme-web-1", "labels": SHAPE.labels, "creationTimestamp": MADE}
    status = {"allocatable": {"cpu": "2", "memory": "4Gi"}}
    cluster.objects["nodes"] = [{"metadata": metadata, "spec": {"providerID": "id"}, "status": status}]
    autoscaler = Autoscaler(dial(), cluster, options(*more), print)
    assert asyncio.run(two_turns()) == is_doomed
