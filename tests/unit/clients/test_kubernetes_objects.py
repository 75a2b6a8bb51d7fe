import pytest

from tenantry.clients.kubernetes import objects


def make_pod(status=None, image="a:1", **metadata):
    spec = {"containers": [{"image": image}]}
    return {"metadata": {"name": "pod", **metadata}, "spec": spec, "status": status or {}}


def ready(status="True", **fields):
    return {"conditions": [{"type": "Ready", "status": status, **fields}]}


def make_workload(kind, **status):
    status = {"observedGeneration": 2, **status}
    return {"kind": kind, "metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status}


@pytest.mark.parametrize(
    ("status", "is_ready"), [(ready(), True), (ready("False"), False), (ready("Unknown"), False), ({}, False)]
)
def test_a_node_is_ready_only_if_it_says_so(status, is_ready):
    assert objects.node_state({"metadata": {}, "spec": {}, "status": status}).ready is is_ready


def test_a_node_is_reduced_to_its_identity_and_its_taints():
    state = objects.node_state(
        {
            "metadata": {"labels": {"zone": "a"}, "annotations": {"tenantry/drained": "true"}},
            "spec": {"providerID": "kind://1", "taints": [{"key": "gpu"}]},
            "status": {
                **ready("False", message="no\nnetwork"),
                "nodeInfo": {"systemUUID": "AB", "bootID": "7"},
            },
        }
    )
    assert (state.provider_id, state.machine, state.boot_id) == ("kind://1", "ab", "7")
    assert (state.labels, state.taint_keys, state.is_drained) == ({"zone": "a"}, {"gpu"}, True)
    assert state.reason == "no network"


DEPLOYMENT = {"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}
DAEMON_SET = {"desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 3}


@pytest.mark.parametrize(
    ("kind", "status", "is_available"),
    [
        ("Deployment", DEPLOYMENT, True),
        ("Deployment", DEPLOYMENT | {"availableReplicas": 1}, False),
        ("Deployment", DEPLOYMENT | {"replicas": 3}, False),
        ("Deployment", DEPLOYMENT | {"observedGeneration": 1}, False),
        ("DaemonSet", DAEMON_SET, True),
        ("DaemonSet", DAEMON_SET | {"numberAvailable": 2}, False),
        ("DaemonSet", DAEMON_SET | {"updatedNumberScheduled": 2}, False),
        ("DaemonSet", {}, False),
    ],
)
def test_a_workload_is_available_once_every_replica_is_current_and_up(kind, status, is_available):
    assert objects.workload_state(make_workload(kind, **status), ()).is_available is is_available


def test_a_workload_shows_why_its_live_pods_crash_and_leaves_out_the_others():
    container = {
        "name": "main",
        "restartCount": 3,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 1, "message": "starting\nbad flag\n"}},
    }
    pods = [
        make_pod({"containerStatuses": [container]}),
        make_pod(deletionTimestamp="2020-01-01T00:00:00Z"),
        make_pod({"phase": "Failed"}),
    ]
    (pod,) = objects.workload_state(make_workload("Deployment"), pods).pods
    (state,) = pod.containers
    assert (state.restarts, state.running_seconds) == (3, None)
    assert (state.waiting_reason, state.last_exit) == ("CrashLoopBackOff", "exit code 1 bad flag")


@pytest.mark.parametrize(
    ("pod", "is_evicted"),
    [
        (make_pod(), True),
        (make_pod(ownerReferences=[{"kind": "ReplicaSet"}]), True),
        (make_pod(ownerReferences=[{"kind": "DaemonSet"}]), False),
        (make_pod(ownerReferences=[{"kind": "Node"}]), False),
        (make_pod(annotations={"kubernetes.io/config.mirror": "1"}), False),
        (make_pod({"phase": "Succeeded"}), False),
        (make_pod({"phase": "Failed"}), False),
    ],
)
def test_a_drain_leaves_static_daemon_set_and_finished_pods(pod, is_evicted):
    assert objects.must_be_evicted(pod) is is_evicted


@pytest.mark.parametrize(
    ("status", "image", "version", "is_current"),
    [
        (ready(), "a:2", "2", True),
        (ready("False"), "a:2", "2", False),
        (ready(), "a:1", "2", False),
        (ready(), "a:2", "1", False),
    ],
)
def test_a_static_pod_is_current_if_ready_with_the_wanted_image_and_config(
    status, image, version, is_current
):
    wanted = make_pod(image="a:2", annotations={"talos.dev/config-version": "2", "other": "ignored"})
    mirror = make_pod(status, image, annotations={"talos.dev/config-version": version})
    assert objects.is_static_pod_current(mirror, wanted) is is_current


def test_a_tenants_text_becomes_one_short_printable_line():
    assert objects.one_line("a\x1b[2J\r\n\tb") == "a [2J b"
    assert objects.one_line("a" * 5000) == "a" * 400
