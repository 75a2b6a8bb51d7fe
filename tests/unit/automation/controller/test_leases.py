"""Leases, hand-overs and restarts, and commands that run beside a controller."""

import socket
import threading

import pytest

from tenantry.automation.controller.logs import RunLog
from tenantry.automation.controller.scheduling import PeriodicTask, ThreadScheduler
from tenantry.automation.engine.cancellation import Cancellation
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.state.locks import exclusive_lock
from tenantry.automation.reconcile.assessor import Freshness
from tenantry.automation.reconcile.decision import Request
from tenantry.automation.reconcile.reconciler import Reconciler
from tenantry.automation.reconcile.record import Attempt
from tenantry.clients import waiting
from tests.support.simulation import SITES

LEASE_SECONDS = 30


@pytest.fixture(params=["Leases", "a folder"])
def either_store(request, sim):
    if request.param == "Leases":
        sim.settings["namespace"] = "tenantry"


@pytest.fixture
def leases(sim):
    sim.settings["namespace"] = "tenantry"


def start_an_endless_run(sim):
    sim.world.blocked.add("acme")
    sim.tenants["acme"]["pools"] = {"general": {}}
    return sim.push()


def test_only_the_holder_of_a_site_runs_its_tenants_and_the_other_shows_them(sim, either_store):
    first, second = sim.start(), sim.start()
    sim.write_tenant("acme", id=1)
    sim.push()
    sim.run(3 * LEASE_SECONDS)
    assert (first.held, second.held, sim.take_calls()) == (["dc1"], [], ["up acme"])
    assert (second.events(tenant="acme"), second.states()) == ([], {"acme": "Ready"})
    assert [each["held"] for each in second.fleet()["sites"]] == [False]


def test_a_request_and_a_push_reach_the_holder_through_the_other_replica(sim, either_store):
    first, second = sim.start("acme"), sim.start()
    sim.site.change_vm("acme-cp-1", cpus=4)
    second.controller.on_request("acme")
    sim.run(6)
    assert [each["message"] for each in first.events("run-began")][1:] == [
        "applying, because it is not known to be ready"
    ]
    assert first.states() == {"acme": "Drifted"}
    sim.write_tenant("globex", id=2)
    sim.commit()
    second.controller.tell_other_replicas_of_a_push()
    sim.run(8)
    assert (first.states()["globex"], second.events("run-began")) == ("Ready", [])


def test_sigterm_stops_a_run_and_hands_over_at_once_and_the_next_holder_finishes_it(sim, either_store):
    first, second = sim.start("acme"), sim.start()
    commit = start_an_endless_run(sim)
    history = [run["started"] for run in first.tenant("acme")["runs"]]
    first.stop()
    assert "the controller is stopping" in first.events("run-ended", outcome="stopped")[0]["message"]
    sim.world.blocked.clear()
    sim.run(8)
    view = second.tenant("acme")
    assert (second.held, view["state"], view["commit"]) == (["dc1"], "Ready", commit)
    assert second.outcomes("acme") == ["succeeded", "stopped", "succeeded"]
    assert [run["started"] for run in view["runs"][1:]] == history


def test_a_restart_runs_nothing_and_needs_no_pulumi_to_check_health(sim):
    sim.has_passphrase = True
    sim.start("acme").stop()
    sim.world.hung_nodes.add("acme-cp-1")
    assert sim.start().states() == {"acme": "NotReady"}
    assert sim.take_calls() == ["up acme"]


def test_a_replica_takes_over_from_a_killed_one_only_once_the_lease_has_lapsed(sim, leases):
    first, second = sim.start("acme"), sim.start()
    commit = start_an_endless_run(sim)
    first.kill()
    killed_at = sim.clock.time()
    sim.world.blocked.clear()
    sim.run(LEASE_SECONDS - 6)
    assert (second.held, second.events(tenant="acme")) == ([], [])
    sim.run(20)
    assert second.outcomes("acme") == ["succeeded", "killed", "succeeded"]
    assert (second.held, second.tenant("acme")["commit"]) == (["dc1"], commit)
    breaker = sim.world.lock_breakers["acme"]
    assert breaker.lapsed_hosts == [socket.gethostname()]
    assert killed_at < breaker.taken_over < sim.clock.time()


def test_a_replica_that_cannot_renew_stops_its_run_before_another_takes_over(sim, leases):
    first, second = sim.start("acme"), sim.start()
    start_an_endless_run(sim)
    first.namespace.is_reachable = False
    sim.run(LEASE_SECONDS * 2 // 3)
    assert "lost the site" in first.events("run-ended", outcome="stopped")[0]["message"]
    assert first.held == second.held == []
    sim.world.blocked.clear()
    sim.run(LEASE_SECONDS)
    # The record was no longer the first replica's to write, so its run never ended there.
    assert second.outcomes("acme") == ["succeeded", "killed", "succeeded"]


def test_a_replica_whose_lease_is_taken_stops_its_run_and_goes_on_once_it_has_it_back(sim, leases):
    replica = sim.start("acme")
    start_an_endless_run(sim)
    sim.leases["tenantry-site-dc1"]["spec"]["holderIdentity"] = "another"
    sim.run(LEASE_SECONDS * 2 // 3)
    sim.world.blocked.clear()
    sim.run(LEASE_SECONDS)
    moments = [
        each.get("outcome", each["event"]) for each in replica.events(site="dc1") if each["event"] != "state"
    ]
    assert moments[-3:] == ["stopped", "lease-taken", "succeeded"]


def test_a_new_holder_asks_git_before_it_runs_anything(sim, leases):
    first, second = sim.start("acme"), sim.start()
    sim.tenants["acme"]["pools"] = {"general": {}}
    commit = sim.commit()
    first.controller.on_push()
    sim.run(2)
    sim.take_calls()
    sim.repository.error = "Git does not answer."
    first.stop()
    sim.run(300)
    assert (second.held, sim.take_calls()) == (["dc1"], [])
    sim.repository.error = ""
    sim.push()
    assert (second.tenant("acme")["commit"], sim.take_calls()) == (commit, [])


def test_a_free_site_goes_to_the_replica_with_less_to_do_and_one_replica_takes_both(sim, leases):
    first, second = sim.start("acme"), sim.start()
    sim.fleet["sites"]["dc2"] = SITES["dc2"]
    sim.write_tenant("far", id=1, site="dc2")
    sim.push()
    sim.run(LEASE_SECONDS)
    assert (first.held, second.held) == (["dc1"], ["dc2"])
    assert [[each["tenant"] for each in one.events("run-began")] for one in (first, second)] == [
        ["acme"],
        ["far"],
    ]
    first.stop()
    sim.run(LEASE_SECONDS // 2)
    assert second.held == ["dc1", "dc2"]


def test_a_manual_pass_runs_nothing_that_the_controller_has_applied_unless_forced(sim):
    controller = sim.start("acme").controller
    sim.take_calls()
    for force, calls in ((False, []), (True, ["up acme"])):
        reconciler = Reconciler(
            controller.assessor, Recorder(RunLog(controller.log, "acme", "")), Cancellation()
        )
        result = reconciler.reconcile("acme", Request(manual=True, force=force), Freshness(sim.clock.time()))
        sim.sweep()
        assert (result.record.state, sim.take_calls()) == ("Ready", calls)


def test_a_run_by_hand_is_not_taken_for_one_that_was_killed(sim):
    replica = sim.start("acme")
    sim.take_calls()
    assessor = replica.controller.assessor
    applied = assessor.record_of("acme")
    with exclusive_lock(assessor.desired.runner.backend.identity, "the record of acme"):
        assessor.stores.records.put(applied.with_fields(attempt=Attempt(goal=applied.attempt.goal)))
        sim.run(300)
        assert sim.take_calls() == []
    sim.sweep()
    assert sim.take_calls() == ["up acme"]


def test_on_threads_a_trigger_wakes_a_task_and_one_that_outlasts_runs_goes_on_while_draining(monkeypatch):
    monkeypatch.setattr(waiting, "cancelled", threading.Event())
    scheduler, trigger, polls, renewals = (
        ThreadScheduler(),
        threading.Event(),
        *map(threading.Semaphore, (0, 0)),
    )
    renewed_while_draining = []

    def work():
        waiting.cancelled.wait(30)
        while renewals.acquire(blocking=False):
            pass
        renewed_while_draining.extend(renewals.acquire(timeout=30) for _ in range(3))
        return False

    scheduler.start_workers(1, work)
    scheduler.repeat(PeriodicTask("poll", polls.release, lambda: 3600, trigger))
    scheduler.repeat(PeriodicTask("lease", renewals.release, lambda: 0.01, outlasts_runs=True))
    assert polls.acquire(timeout=30)
    trigger.set()
    assert polls.acquire(timeout=30)
    scheduler.drain()
    trigger.set()
    assert renewed_while_draining == [True] * 3
