"""The watches over real connections, to small servers on loopback."""

import gc
import resource
import threading
import time
import weakref
from contextlib import closing

import pytest

from tenantry.clients.kubernetes.watching import connection, management, session, tenants
from tenantry.clients.kubernetes.watching.tenants import Target
from tenantry.clients.kubernetes.watching.watcher import Watcher
from tenantry.fleet.health.readiness import ExpectedNode, Workload
from tenantry.fleet.health.sightings import Sighting
from tests.support.watched_api import DEPLOYMENTS, GONE, NODES, PlainApi, TlsApi, event, node, workload

HEALTHY, NOT_READY = Sighting(), Sighting(("Node n is not Ready: the kubelet says so",))
CCM = Workload("management", "Deployment", "tenantry-acme", "ccm")


def until(look):
    deadline = time.monotonic() + 60
    while not look():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


@pytest.fixture
def watcher(monkeypatch):
    for module in (tenants, management):
        monkeypatch.setattr(module, "FIRST_PAUSE_SECONDS", 0.02)
        monkeypatch.setattr(module, "LONGEST_PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(management, "UNWATCHABLE_PAUSE_SECONDS", 0.1)
    with closing(Watcher()) as made:
        yield made


@pytest.fixture
def new_api():
    servers = []

    def start(**options):
        servers.append(server := TlsApi(**options))
        server.objects.store(NODES, node("n"))
        return server

    yield start
    for each in servers:
        each.stop()


@pytest.fixture
def api(new_api):
    return new_api()


def watching(watcher, api, probe_seconds=45):
    """Returns a watch, and the list of what it has shown at each change."""
    seen, started, kubeconfig = [], threading.Event(), api.kubeconfig()
    target = Target(lambda: kubeconfig, [ExpectedNode("n", "127.0.0.1", False)], [], probe_seconds)
    watch = watcher.watch(target, lambda: started.wait() and seen.append(watch.sighting))
    started.set()
    until(lambda: seen)
    return watch, seen


def test_it_tells_of_changes_but_not_of_heartbeats_and_closes_its_connection_when_stopped(watcher, api):
    watch, seen = watching(watcher, api)
    until(lambda: api.is_watched(NODES))
    api.change(NODES, node("n", images=["x" * 100] * 2000))
    api.change(NODES, node("n", "False"))
    until(lambda: len(seen) > 1)
    assert seen == [HEALTHY, NOT_READY]
    watch.stop()
    until(lambda: not api.peers)


def test_after_a_410_it_lists_again_and_finds_what_it_has_missed(watcher, api):
    _, seen = watching(watcher, api)
    until(lambda: api.is_watched(NODES))
    api.objects.store(NODES, node("n", "False"))
    api.send(NODES, event("ERROR", GONE))
    until(lambda: len(seen) > 2)
    assert seen == [HEALTHY, None, NOT_READY]


def test_a_lost_connection_is_no_failure_but_a_server_that_stays_away_is(watcher, api):
    watch, seen = watching(watcher, api)
    api.drop_connections()
    until(lambda: len(seen) > 2)
    assert seen == [HEALTHY, None, HEALTHY]
    api.stop()
    until(lambda: seen[-1] and "cannot be reached (Connection refused)" in "".join(seen[-1].problems))
    assert not seen[-1].answers
    api.start()
    until(lambda: watch.sighting == HEALTHY)


def test_a_server_that_stays_busy_is_left_to_be_polled_and_not_taken_for_down(watcher, api):
    api.objects.refusal = 429, "storage is (re)initializing"
    watch, seen = watching(watcher, api)
    assert (seen, watch.obstacle) == ([None], "it has too many requests")


def test_a_server_that_hangs_stops_counting_as_healthy(watcher, api, monkeypatch):
    watch, _ = watching(watcher, api, probe_seconds=0.1)
    for module in (session, connection):
        monkeypatch.setattr(module, "ANSWER_SECONDS", 0.2)
    with api._lock:
        until(lambda: (found := watch.sighting) and "timed out" in "".join(found.problems))


def test_a_replaced_ca_fails_the_old_kubeconfig_and_not_the_new(watcher, api):
    watch, _ = watching(watcher, api, probe_seconds=0.1)
    api.objects.refusal = 401, "Unauthorized"
    until(
        lambda: (found := watch.sighting) and "refused to list Nodes: Unauthorized" in "".join(found.problems)
    )
    api.replace_ca()
    api.objects.refusal = None
    until(lambda: (found := watch.sighting) and "is not trusted" in "".join(found.problems))
    assert watching(watcher, api)[1] == [HEALTHY]


def test_no_connection_trusts_another_tenants_ca_or_a_certificate_for_another_name(watcher, new_api):
    api, other = new_api(), new_api()
    assert (watching(watcher, api)[1], watching(watcher, other)[1]) == ([HEALTHY], [HEALTHY])
    own = api.kubeconfig()
    for text in (
        own.replace(f":{api.port}", f":{other.port}"),
        own.replace('"server"', '"tls-server-name": "a", "server"'),
    ):
        api.kubeconfig = lambda text=text: text
        (sighting,) = watching(watcher, api)[1]
        assert "is not trusted" in sighting.problems[0]


def test_a_connection_is_renewed_without_a_gap_and_finds_an_event_that_was_never_sent(
    watcher, api, monkeypatch
):
    monkeypatch.setattr(tenants, "RENEWAL_SECONDS", 0.3)
    _, seen = watching(watcher, api)
    api.objects.store(NODES, node("n", "False"))
    until(lambda: len(seen) > 1)
    assert seen == [HEALTHY, NOT_READY]


@pytest.mark.parametrize("is_renewed", [True, False])
def test_a_connection_that_has_ended_is_freed_without_the_garbage_collector(
    watcher, api, monkeypatch, is_renewed
):
    dialled, dial = [], tenants.dial

    async def noting(context):
        made = await dial(context)
        dialled.append(weakref.ref(made))
        return made

    monkeypatch.setattr(tenants, "dial", noting)
    if is_renewed:
        monkeypatch.setattr(tenants, "RENEWAL_SECONDS", 0.5)
    gc.disable()
    try:
        watching(watcher, api)
        if not is_renewed:
            api.drop_connections()
        until(lambda: len(dialled) > 1)
        assert dialled[0]() is None
    finally:
        gc.enable()


def test_a_server_that_floods_is_dropped_and_another_is_still_heard(watcher, new_api):
    hostile, other = new_api(), new_api()
    (flooded, _), (watch, _) = watching(watcher, hostile), watching(watcher, other)
    until(lambda: hostile.is_watched(NODES) and other.is_watched(NODES))
    hostile.send(NODES, hostile.objects.store(NODES, node("n")) * 20_000)
    other.change(NODES, node("n", "False"))
    until(lambda: watch.sighting == NOT_READY and flooded.obstacle and not hostile.peers)
    assert (flooded.sighting, "more than a cluster of its size" in flooded.obstacle) == (None, True)


def test_a_server_without_http_2_is_left_to_be_polled(watcher, new_api):
    watch, seen = watching(watcher, new_api(protocol="http/1.1"))
    assert (seen, watch.obstacle) == ([None], "it does not speak HTTP/2")


def test_it_leaves_files_for_the_rest_of_the_process(watcher, api, monkeypatch):
    monkeypatch.setattr(tenants, "_RESERVED_FILES", resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 1)
    (first, _), (second, _) = watching(watcher, api), watching(watcher, api)
    assert (first.sighting, second.sighting, "raise `ulimit -n`" in second.obstacle) == (HEALTHY, None, True)


def test_connections_that_are_due_together_are_spread_out(watcher, api):
    kubeconfig, dialled = api.kubeconfig(), []

    def note_the_time():
        dialled.append(time.monotonic())
        return kubeconfig

    for _ in range(11):
        watcher.watch(Target(note_the_time, [], [], 45), lambda: None)
    until(lambda: len(dialled) > 10)
    assert dialled[10] - dialled[0] >= 0.09


@pytest.fixture
def plain():
    with PlainApi() as server:
        server.objects.store(DEPLOYMENTS, workload("tenantry-acme", "ccm"))
        yield server
        server.hangs = False
        server.shutdown()


@pytest.fixture
def changed():
    return []


@pytest.fixture
def workloads(watcher, plain, changed):
    watch = watcher.watch_management(plain.kubeconfig(), 1, changed.extend)
    watch.wait_until_tried(CCM)
    until(lambda: changed)
    assert (watch.problems_of(CCM), changed.pop()) == ((), "tenantry-acme")
    yield watch
    watch.stop()


def test_the_management_watch_goes_on_from_its_last_event_and_names_what_changed(plain, workloads, changed):
    plain.change(DEPLOYMENTS, workload("tenantry-acme", "ccm", available=0))
    until(lambda: changed)
    assert "has 0 of 1 pods available" in workloads.problems_of(CCM)[0]
    until(lambda: plain.objects.requests[-1][1].get("resourceVersion") == "2")
    plain.change(DEPLOYMENTS, workload("tenantry-acme", "ccm"), "DELETED")
    until(lambda: changed == ["tenantry-acme"] * 2)
    assert "is missing" in workloads.problems_of(CCM)[0]
    assert sum("limit" in query for _, query in plain.objects.requests) == 1


def test_after_a_410_the_management_watch_lists_again(plain, workloads, changed):
    plain.objects.store(DEPLOYMENTS, workload("tenantry-acme", "ccm"), "DELETED")
    plain.events.append((plain.objects.version, event("ERROR", GONE)))
    until(lambda: changed)
    assert "is missing" in workloads.problems_of(CCM)[0]


def test_a_management_watch_that_hangs_shows_nothing(plain, workloads, monkeypatch):
    monkeypatch.setattr(management, "ANSWER_SECONDS", 0.1)
    requests = len(plain.objects.requests)
    until(lambda: len(plain.objects.requests) > requests + 2)
    plain.hangs = True
    until(lambda: workloads.problems_of(CCM) is None)


def test_a_management_watch_that_is_refused_shows_nothing_and_says_why(plain, workloads):
    plain.objects.refusal = 403, "deployments.apps is forbidden"
    until(lambda: "refused to list Deployments: deployments.apps is forbidden" in workloads.obstacle)
    assert workloads.problems_of(CCM) is None
    plain.objects.refusal = None
    until(lambda: workloads.problems_of(CCM) == () and not workloads.obstacle)
