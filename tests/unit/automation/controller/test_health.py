"""How the condition Ready follows the watches: at once, during a run, and whatever else is broken."""

from collections import Counter

import pytest

from tenantry.automation.controller.logs import RunLog
from tenantry.automation.controller.metrics import Metrics
from tenantry.automation.engine.cancellation import Cancellation
from tenantry.automation.engine.events import Recorder
from tenantry.automation.reconcile.assessor import Assessor, Freshness, Stores
from tenantry.automation.reconcile.decision import Request
from tenantry.automation.reconcile.reconciler import Reconciler
from tenantry.automation.reconcile.scaling import Scaler
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.health.readiness import (
    ContainerState,
    ExpectedNode,
    PodState,
    Workload,
    WorkloadState,
    controller_problems,
)
from tenantry.fleet.health.sightings import apart_from_resizing
from tests.support.fake_site import FakeRunner

NODE = "acme-general-1"


@pytest.fixture
def replica(sim):
    sim.settings["namespace"] = "tenantry"
    sim.write_tenant("acme", id=1, controlPlane={"count": 3}, pools={"general": {"count": 1}})
    started = sim.start()
    assert sim.take_calls() == ["up acme"]
    return started


def ready(replica, name="acme"):
    return next(each for each in replica.tenant(name)["conditions"] if each["type"] == "Ready")


def samples(replica, name):
    (family,) = (each for each in Metrics(replica.controller, Counter()).collect() if each.name == name)
    return family.samples


def start_an_endless_run(sim):
    sim.world.blocked.add("acme")
    sim.tenants["acme"]["tags"] = {"a": "b"}
    sim.tenants["acme"]["controlPlane"]["labels"] = {"example.com/a": "b"}
    sim.push()


def test_a_change_reaches_the_record_the_metrics_the_page_and_the_log_without_a_sweep(sim, replica):
    sweeps = replica.controller.watches["dc1"].sweeps
    sim.world.hung_nodes.add(NODE)
    sim.run(1)
    assert f"Node {NODE} is not Ready" in sim.shared_records["acme"]
    conditions = {
        each.labels["type"]: each.labels["status"] for each in samples(replica, "tenantry_tenant_condition")
    }
    assert conditions["Ready"] == "False"
    assert [each["ready"] for each in replica.tenant("acme")["machines"]] == [True, True, True, False]
    sim.world.hung_nodes.clear()
    sim.run(1)
    assert [each["state"] for each in replica.events("state")] == ["Ready", "NotReady", "Ready"]
    assert (replica.controller.watches["dc1"].sweeps, sim.take_calls()) == (sweeps, [])


def test_a_deleted_controller_shows_at_once_and_only_for_its_tenant(sim):
    replica = sim.start("acme", "globex")
    sim.world.deployments.remove(("tenantry-acme", "ccm"))
    sim.run(1)
    assert replica.states() == {"acme": "NotReady", "globex": "Ready"}
    assert "tenantry-acme/ccm in the management cluster is missing" in replica.message("acme", "Drifted")


def test_sweeps_ask_no_cluster_that_its_watch_shows_as_ready_and_write_nothing(sim, replica):
    sim.sweep()
    sim.world.reads.clear()
    records = dict(sim.shared_records)
    sim.run(300)
    assert (sim.world.reads, sim.shared_records) == ({}, records)
    assert [each.value for each in samples(replica, "tenantry_watched_tenants")] == [1]


def test_a_cluster_that_cannot_be_watched_is_polled_and_the_log_says_why(sim, replica):
    replica.watcher.obstacle = "it does not speak HTTP/2"
    sim.world.hung_nodes.add(NODE)
    sim.sweep()
    assert replica.states() == {"acme": "NotReady"}
    (line,) = replica.events("watch", tenant="acme")
    assert "not watched, because it does not speak HTTP/2" in line["message"]
    assert [each.value for each in samples(replica, "tenantry_watched_tenants")] == [0]


def test_health_needs_no_free_worker(sim):
    replica = sim.start("globex", "acme", workers=1)
    sim.world.blocked.add("globex")
    sim.tenants["globex"]["pools"] = {"general": {}}
    sim.push()
    sim.world.hung_nodes.add("acme-cp-1")
    sim.run(1)
    assert replica.states() == {"acme": "NotReady", "globex": "Applying"}


@pytest.mark.parametrize(("is_watched", "seconds"), [(True, 1), (False, 61)])
def test_health_stays_current_during_a_run_and_its_failure_puts_nothing_back(
    sim, replica, is_watched, seconds
):
    start_an_endless_run(sim)
    replica.watcher.is_down = not is_watched
    sim.world.hung_nodes.add(NODE)
    sim.run(seconds)
    during = ready(replica)
    assert (replica.states(), during["status"]) == ({"acme": "Applying"}, "False")
    replica.watcher.hangs = True
    written, put = [], replica.namespace.put_record
    replica.namespace.put_record = lambda name, text: (written.append(text), put(name, text))
    sim.world.errors["acme"] = TemporaryError("The site answered 502.")
    sim.world.blocked.clear()
    sim.run(1)
    assert (replica.states(), ready(replica)) == ({"acme": "Failed"}, during)
    assert written and all('"Unhealthy"' in each for each in written)


def test_a_backup_does_not_put_back_the_failure_that_ended_while_it_ran(sim, replica):
    sim.world.hung_nodes.add(NODE)
    sim.world.blocked.add("acme")
    sim.fleet["backups"] = {"folder": "backups", "every": "1d"}
    sim.push()
    sim.sweep()
    assert (sim.take_calls(), replica.states()) == (["scheduled backup acme"], {"acme": "NotReady"})
    sim.world.hung_nodes.clear()
    sim.run(1)
    sim.world.blocked.clear()
    sim.run(1)
    assert (replica.outcomes("acme"), replica.states()) == (["succeeded"] * 2, {"acme": "Ready"})


def test_a_run_that_mends_a_node_is_ready_since_its_end(sim, replica):
    start_an_endless_run(sim)
    sim.world.hung_nodes.add(NODE)
    sim.run(1)
    failed_at, replica.watcher.hangs = ready(replica)["since"], True
    sim.world.hung_nodes.clear()
    sim.world.blocked.clear()
    sim.run(1)
    assert (replica.states(), ready(replica)["since"] > failed_at) == ({"acme": "Ready"}, True)


@pytest.mark.parametrize(("is_watched", "seconds"), [(True, 1), (False, 61)])
def test_a_node_that_a_run_removes_is_no_failure_unless_the_run_fails(
    sim, replica, monkeypatch, is_watched, seconds
):
    def up(runner, tenant, recorder, **_):
        recorder.plan = sim.site.plan(tenant)
        sim.world.begin("up", tenant, runner)

    monkeypatch.setattr(FakeRunner, "up", up)
    sim.world.blocked.add("acme")
    sim.tenants["acme"]["pools"]["general"]["count"] = 0
    sim.push()
    replica.watcher.is_down = not is_watched
    for hung, status in (({NODE, "acme-cp-1"}, "False"), ({NODE}, "True")):
        sim.world.hung_nodes = hung
        sim.run(seconds)
        assert (ready(replica)["status"], NODE in ready(replica)["message"]) == (status, False)
    sim.world.errors["acme"] = TemporaryError("The site answered 502.")
    sim.world.blocked.clear()
    sim.run(seconds)
    assert NODE in ready(replica)["message"]


def test_a_daemon_set_may_lack_only_a_pod_for_each_node_that_a_run_adds_or_removes():
    csi, nodes = Workload("tenant", "DaemonSet", "kube-system", "csi"), [ExpectedNode("a", "", False)]
    waiting = (ContainerState("plugin", 0, None, "ContainerCreating", ""),)

    def lacking(count):
        pods = tuple(PodState(f"csi-{number}", "", waiting) for number in range(count))
        states = (WorkloadState(9, 9 - count, True, "", each) for each in ((), pods))
        return [problem for each in states for problem in controller_problems(csi, each)]

    one, two, missing = lacking(1), lacking(2), controller_problems(csi, None)
    assert apart_from_resizing([*one, *missing], nodes, ["a", "b"], excuses_pods=True) == missing
    assert apart_from_resizing(two, nodes, ["a", "b"], excuses_pods=True) == two
    assert apart_from_resizing(one, nodes, ["a"], excuses_pods=True) == one
    assert apart_from_resizing(one, nodes, ["a", "b"], excuses_pods=False) == one


def test_a_daemon_set_that_is_available_between_two_crashes_is_not_ready(sim, monkeypatch):
    sim.fleet["defaults"]["csi"] = True
    replica, csi = sim.start("acme"), ("kube-system", "proxmox-csi-node")
    sim.world.deployments.remove(csi)
    sim.run(1)
    since = ready(replica)["since"]
    crashing = PodState("csi-1", "", (ContainerState("plugin", 3, 5, "", "exit code 1"),))
    monkeypatch.setattr(
        "tests.support.fake_site._FakeCluster.workload", lambda *_: WorkloadState(1, 1, True, "", (crashing,))
    )
    sim.world.deployments.add(csi)
    sim.run(1)
    assert (ready(replica)["since"], "keeps restarting" in ready(replica)["message"]) == (since, True)


@pytest.mark.parametrize("namespace", [{}, {"namespace": "tenantry"}])
def test_health_is_not_written_over_what_another_process_has_just_stored(sim, namespace):
    sim.settings |= namespace
    replica = sim.start("acme")
    assessor = replica.controller.assessor
    other = sim.dependencies(replica.namespace).open_records(
        assessor.desired.fleet, assessor.desired.runner.backend
    )
    tags = iter("ab")

    def change_while_the_other_writes(record):
        other.put(record.with_fields(tags={"by": next(tags)}))
        return record.with_fields(id=9)

    with pytest.raises(TemporaryError, match="Another process has just written"):
        assessor.stores.records.update("acme", change_while_the_other_writes)
    assert (other.get("acme").tags, other.get("acme").id) == ({"by": "b"}, 1)


def test_a_run_by_hand_that_fails_keeps_the_health_that_the_controller_has_recorded(
    sim, replica, monkeypatch
):
    def up(*_, **__):
        sim.world.hung_nodes.add(NODE)
        replica.watcher.deliver_events()
        replica.controller.health.publish_changes(lambda *_: None)
        raise TemporaryError("The site answered 502.")

    monkeypatch.setattr(FakeRunner, "up", up)
    desired = replica.controller.assessor.desired
    own = Assessor(desired, Stores(desired, sim.dependencies(replica.namespace)))
    reconciler = Reconciler(own, Recorder(RunLog(replica.controller.log, "acme", "")), Cancellation())
    reconciler.reconcile("acme", Request(manual=True, force=True), Freshness(sim.clock.time()))
    stored = own.stores.records.get("acme")
    assert (stored.state, stored.status_of("Ready")) == ("Failed", "False")


def test_a_scaling_does_not_call_a_tenant_ready_whose_node_failed_meanwhile(sim):
    sim.write_tenant("acme", id=1, pools={"web": {"min": 1, "max": 3}})
    replica = sim.start()
    sim.world.blocked.add("acme")
    assessor = replica.controller.assessor
    Scaler(assessor).order(assessor.record_of("acme"), "web", lambda pool: pool.grown(1))
    replica.controller.on_scaling("acme")
    sim.run(1)
    sim.world.hung_nodes.add("acme-web-1")
    sim.run(1)
    during = ready(replica)
    sim.world.blocked.clear()
    sim.run(1)
    assert (replica.outcomes("acme"), during["status"], ready(replica)) == (
        ["succeeded"] * 2,
        "False",
        during,
    )


def test_a_change_of_health_just_before_a_run_does_not_drop_the_run(sim, replica, monkeypatch):
    inventory = sim.site.inventory

    def fail_a_node_meanwhile():
        sim.world.hung_nodes.add(NODE)
        replica.watcher.deliver_events()
        replica.controller.health.publish_changes(lambda *_: None)
        return inventory()

    monkeypatch.setattr(sim.site, "inventory", fail_a_node_meanwhile)
    sim.tenants["acme"]["pools"]["general"]["count"] = 2
    sim.push()
    assert sim.take_calls() == ["up acme"]


@pytest.mark.parametrize(("is_watched", "seconds"), [(True, 1), (False, 61)])
def test_health_stays_current_while_the_fleet_file_is_broken(sim, replica, is_watched, seconds):
    sim.fleet["stat"] = 1
    sim.push()
    replica.watcher.is_down = not is_watched
    for hung, state in (({NODE}, "NotReady"), (set(), "Ready")):
        sim.world.hung_nodes = hung
        sim.run(seconds)
        assert replica.states() == {"acme": state}
    assert sim.take_calls() == []


def test_the_watch_follows_the_nodes_of_each_run_and_ends_with_the_tenant(sim, replica):
    sim.tenants["acme"]["pools"]["general"]["count"] = 2
    sim.push()
    sim.world.hung_nodes.add("acme-general-2")
    sim.run(1)
    assert (replica.states(), len(replica.watcher.clusters)) == ({"acme": "NotReady"}, 1)
    sim.settings["destroy"] = ["acme"]
    sim.push()
    assert (replica.states(), replica.watcher.clusters) == ({"acme": "Destroyed"}, [])


def test_the_watch_takes_the_kubeconfig_that_another_process_has_stored(sim):
    sim.has_passphrase = True
    replica = sim.start("acme")
    stores = replica.controller.assessor.stores
    record = stores.records.get("acme")
    rotated = "the admin kubeconfig of acme, rotated"
    sim.world.cluster_of = lambda _, of=sim.world.cluster_of: of("the admin kubeconfig of acme")
    applied = record.applied.with_fields(kubeconfig=stores.cipher.encrypt_text(rotated, "acme"))
    (stores.records.folder / "acme.json").write_text(record.with_fields(applied=applied).encode())
    sim.sweep()
    assert [each.kubeconfig for each in replica.watcher.clusters] == [rotated]


def test_a_new_management_kubeconfig_is_watched_with(sim, replica, monkeypatch):
    (before,) = (each.target for each in replica.watcher.open if isinstance(each.target, str))
    monkeypatch.setenv("MANAGEMENT_KUBECONFIG", after := before.replace("admin-", "other-"))
    sim.sweep()
    assert [each.target for each in replica.watcher.open if isinstance(each.target, str)] == [after]


def test_only_the_holder_watches_and_it_writes_nothing_once_it_has_lost_the_site(sim, replica):
    other = sim.start()
    assert other.watcher.open == []
    replica.namespace.is_reachable = False
    sim.run(16)
    sim.world.hung_nodes.add(NODE)
    sim.run(6)
    assert (replica.watcher.open, "Unhealthy" in sim.shared_records["acme"]) == ([], False)
    # Nothing is run until Git answers the new holder, but health does not wait for that.
    sim.repository.error = "Git does not answer."
    sim.run(20)
    assert (other.held, other.states()) == (["dc1"], {"acme": "NotReady"})


def test_a_tenant_that_flaps_is_recorded_less_often_and_still_as_it_ends_up(sim, replica):
    for _ in range(101):
        sim.world.hung_nodes ^= {NODE}
        sim.run(1)
    assert 10 <= len(replica.events("state")) <= 25
    sim.run(11)
    assert replica.states() == {"acme": "NotReady"}


def test_a_change_that_could_not_be_written_is_tried_again(sim, replica, monkeypatch):
    def refuse(*_):
        raise TemporaryError("The management cluster does not answer.")

    with monkeypatch.context() as patch:
        patch.setattr(replica.namespace, "put_record", refuse)
        sim.world.hung_nodes.add(NODE)
        sim.run(2)
    sim.run(2)
    assert replica.states() == {"acme": "NotReady"}
    assert [each["level"] for each in replica.events("health")] == ["error", "info"]


def test_no_node_is_replaced_on_the_word_of_a_watch(sim, replica):
    sim.world.hung_nodes.add(NODE)
    sim.run(14 * 60)
    replica.watcher.hangs = True
    sim.world.hung_nodes.clear()
    sim.run(5 * 60)
    assert (replica.states(), sim.take_calls()) == ({"acme": "Ready"}, [])


def test_the_last_check_before_a_machine_is_deleted_asks_the_management_cluster_itself(sim, replica):
    sim.world.hung_nodes.add(NODE)
    sim.world.blocked.add("acme")
    sim.run(17 * 60)
    assert (sim.take_calls(), sim.world.reads["management"]) == ([f"remove {NODE} of acme"], 0)
    sim.world.blocked.clear()
    sim.run(1)
    assert sim.world.reads["management"] == 1
