"""One connection's lists, watches and probes, against a server in memory and with the time given by hand."""

import json

import pytest

from tenantry.clients.kubernetes.objects import DRAINED_ANNOTATION
from tenantry.clients.kubernetes.watching.errors import (
    BusyError,
    InterruptedWatchError,
    RefusedError,
    UnwatchableError,
)
from tenantry.clients.kubernetes.watching.session import WATCH_SECONDS, Session, allowance_for
from tenantry.fleet.health.readiness import TOPOLOGY_LABELS, ExpectedNode, Workload
from tenantry.fleet.health.sightings import Sighting, problems_seen
from tests.support.watched_api import DAEMON_SETS, GONE, NODES, Http2Peer, Objects, event, node, workload

CSI = Workload("tenant", "DaemonSet", "kube-system", "csi")
PROBE_SECONDS = 45
BOOKMARK = event("BOOKMARK", {"metadata": {"resourceVersion": "9"}, "spec": {}, "status": {}})


class Pair:
    """Is a session with its server."""

    def __init__(self, count=2, *, under_ccm=False, others=0):
        self.objects, self.now = Objects(), 0
        for number in range(count + others):
            self.objects.store(NODES, node(f"n{number}"))
        self.objects.store(DAEMON_SETS, workload("kube-system", "csi"))
        nodes = [ExpectedNode(f"n{number}", "127.0.0.1", under_ccm) for number in range(count)]
        self.session = Session("https://127.0.0.1:1", nodes, [CSI], PROBE_SECONDS, allowance_for(count, 0), 0)
        self.peer = Http2Peer(self.objects)

    def exchange(self):
        while True:
            self.peer.receive(sent := self.session.outgoing())
            if not ((data := self.peer.outgoing()) or sent):
                return self.session.sighting
            for start in range(0, len(data), 2**14):
                piece = data[start : start + 2**14]
                self.session.receive(piece, len(piece), self.now)

    def send(self, data, path=NODES, **options):
        self.peer.send(path, data, **options)
        return self.exchange()

    def change(self, item, path=NODES, verb="MODIFIED"):
        return self.send(self.objects.store(path, item, verb), path).problems

    def wait(self, seconds, *, ending=(NODES, DAEMON_SETS), answers=True):
        for _ in range(seconds):
            self.now += 1
            if self.now >= self.session.next_moment:
                self.session.tick(self.now)
            for path in ending if self.now % WATCH_SECONDS == 0 else ():
                self.peer.send(path, BOOKMARK, end=True)
            if answers:
                self.exchange()


@pytest.fixture
def pair():
    made = Pair()
    assert (made.session.sighting, made.exchange()) == (None, Sighting())
    return made


def test_it_follows_the_expected_nodes_and_workloads_and_no_others(pair):
    assert pair.change(node("stranger", "False"), verb="ADDED") == ()
    assert pair.change(node("n1", "Unknown")) == ("Node n1 is not Ready: the kubelet says so",)
    (absent,) = pair.change(node("n1"), verb="DELETED")
    assert absent.startswith("Node n1 has not registered")
    assert pair.change(node("n1"), verb="ADDED") == ()
    assert "has 0 of 1 pods available" in pair.change(workload("kube-system", "csi", 0), DAEMON_SETS)[0]
    assert "is missing" in pair.change(workload("kube-system", "csi"), DAEMON_SETS, "DELETED")[0]


def test_it_reads_every_field_that_a_nodes_health_depends_on():
    pair = Pair(1, under_ccm=True)
    assert "lacks its providerID" in pair.exchange().problems[0]
    whole = node("n0") | {"spec": {"providerID": "site://1"}}
    whole["metadata"] |= {
        "labels": dict.fromkeys(TOPOLOGY_LABELS, "a"),
        "annotations": {DRAINED_ANNOTATION: ""},
    }
    assert pair.change(whole) == ()
    whole["spec"]["taints"] = [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]
    assert "is cordoned by a run" in pair.change(whole)[0]


def test_a_list_is_read_in_pages_and_watched_from_its_version():
    pair = Pair(120, others=10)
    assert pair.exchange() == Sighting()
    *pages, watch = (query for path, query in pair.objects.requests if path == NODES)
    assert ([each.get("continue") for each in pages], watch["resourceVersion"]) == (
        [None, "50", "100"],
        "131",
    )


def test_an_event_may_arrive_in_pieces_or_with_others(pair):
    data = pair.objects.store(NODES, node("n0", "False")) + pair.objects.store(NODES, node("n1", "False"))
    assert [len(pair.send(piece).problems) for piece in (data[:9], data[9:-1], data[-1:])] == [0, 1, 2]


def test_a_large_cluster_with_heartbeats_stays_within_its_allowance_and_is_only_probed():
    pair = Pair(150)
    pair.exchange()
    pair.objects.requests.clear()
    for number in range(600):
        pair.wait(2)
        assert pair.change(node(f"n{number % 150}", images=["x" * 100] * 150)) == ()
    lists = [query for _, query in pair.objects.requests if "watch" not in query]
    assert lists == [{"fieldSelector": "metadata.name=-"}] * (1200 // PROBE_SECONDS)


def test_a_watch_that_ends_on_time_goes_on_from_its_last_event(pair):
    pair.wait(WATCH_SECONDS)
    assert [query["resourceVersion"] for _, query in pair.objects.requests[-2:]] == ["9", "9"]
    assert pair.change(node("n0", "False")) != ()


def test_it_answers_a_ping_and_refuses_what_is_not_http_2(pair):
    pair.peer.connection.ping(b"12345678")
    pair.session.receive(data := pair.peer.outgoing(), len(data), 0)
    (answer,) = pair.peer.connection.receive_data(pair.session.outgoing())
    assert answer.ping_data == b"12345678"
    with pytest.raises(UnwatchableError, match="does not speak HTTP/2"):
        pair.session.receive(b"HTTP/1.1 400 Bad Request", 24, 0)


def test_a_connection_that_falls_silent_ends_within_a_probe_and_its_deadline(pair):
    pair.wait(PROBE_SECONDS + 9, answers=False)
    with pytest.raises(InterruptedWatchError, match="timed out"):
        pair.wait(1, answers=False)


def test_one_watch_that_hangs_ends_a_connection_whose_probes_are_answered(pair):
    pair.wait(WATCH_SECONDS + 9, ending=[DAEMON_SETS])
    with pytest.raises(InterruptedWatchError, match="timed out"):
        pair.wait(1)


@pytest.mark.parametrize("refusal", [(401, "Unauthorized"), (500, "etcdserver: request timed out")])
def test_a_probe_shows_what_a_watch_that_goes_on_does_not(pair, refusal):
    pair.objects.refusal = refusal
    with pytest.raises(RefusedError, match=f"refused to list Nodes: {refusal[1]}"):
        pair.wait(PROBE_SECONDS)


@pytest.mark.parametrize(("data", "end"), [(event("ERROR", GONE), False), (b"", True)])
def test_a_watch_that_is_gone_or_ended_interrupts_the_session(pair, data, end):
    with pytest.raises(InterruptedWatchError, match="ended a watch"):
        pair.send(data, end=end)


def test_a_server_that_says_goodbye_interrupts_the_session(pair):
    pair.peer.connection.close_connection()
    with pytest.raises(BusyError, match="closed the connection"):
        pair.exchange()


@pytest.mark.parametrize(
    "data",
    [
        b"<html>\n",
        b"\n",
        b'{"type": "ADDED", "object": {"x": ' + b"[" * 100_000 + b"\n",
        event("SURPRISE", {}),
        event("ADDED", {"metadata": {"name": "n0", "resourceVersion": "1"}}),
        event("ADDED", {"metadata": {"name": "n0", "resourceVersion": "1"}, "spec": {}, "status": "Failure"}),
        event("BOOKMARK", {"metadata": {"resourceVersion": "1" * 5000}}),
    ],
    ids=range(7),
)
def test_a_malformed_event_is_no_verdict(pair, data):
    with pytest.raises(UnwatchableError, match="does not answer as a Kubernetes API does"):
        pair.send(data)


def test_an_endless_event_is_cut_off(pair):
    with pytest.raises(UnwatchableError, match="too large"):
        pair.send(b" " * 3 * 2**20)


def test_an_endless_list_is_cut_off():
    pair = Pair()
    pair.objects.store(NODES, node("n0", images=["x" * 3 * 2**20]))
    with pytest.raises(UnwatchableError, match="too large"):
        pair.exchange()


def test_endless_pages_are_cut_off():
    pair = Pair()
    pair.objects.answer = lambda _: (
        200,
        b'{"metadata": {"resourceVersion": "1", "continue": "1"}, "items": []}',
    )
    with pytest.raises(UnwatchableError, match="more than a cluster of its size"):
        pair.exchange()


def test_a_flood_of_events_is_cut_off(pair):
    with pytest.raises(UnwatchableError, match="more than a cluster of its size"):
        pair.send(BOOKMARK * 2000)


def test_long_messages_cost_more_and_a_page_may_not_be_longer_than_was_asked_for(pair):
    wordy = node("n0")
    wordy["status"]["conditions"][0]["message"] = "a " * 1000
    with pytest.raises(UnwatchableError, match="more than a cluster of its size"):
        pair.send(pair.objects.store(NODES, wordy) * 100)
    other, page = Pair(), {"metadata": {"resourceVersion": "1"}, "items": [node("n0")] * 51}
    other.objects.answer = lambda _: (200, json.dumps(page).encode())
    with pytest.raises(UnwatchableError, match="does not answer as a Kubernetes API does"):
        other.exchange()


def test_a_flood_of_frames_or_of_records_without_content_is_cut_off(pair):
    for _ in range(9000):
        pair.peer.connection.ping(b"12345678")
    with pytest.raises(UnwatchableError, match="more than a cluster of its size"):
        pair.exchange()
    with pytest.raises(UnwatchableError, match="more than a cluster of its size"):
        Pair().session.receive(b"", 200_000, 0)


def test_a_cluster_is_healthy_only_if_every_part_of_it_is_seen():
    ccm, etcd = (
        Workload("management", "Deployment", "tenantry-a", "ccm"),
        Workload("management", "StatefulSet", "hosted-a", "etcd"),
    )

    def seen(sighting, of_ccm=(), of_etcd=()):
        return problems_seen(sighting, [CSI, ccm, etcd], {ccm: of_ccm, etcd: of_etcd}.__getitem__)

    assert (seen(Sighting()), seen(None), seen(Sighting(), of_ccm=None)) == ([], None, None)
    assert (seen(Sighting(("node",)), of_ccm=None), seen(None, of_ccm=["ccm"])) == (["node"], ["ccm"])
    assert seen(Sighting(("no answer",), answers=False), ["ccm"], ["etcd"]) == ["etcd", "no answer"]
