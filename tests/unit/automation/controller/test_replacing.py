"""How the controller replaces a node: what it checks again, and how it picks up after a kill."""

from dataclasses import replace

import pytest

from tenantry.clients.waiting import TemporaryError

NODE = "acme-cp-2"
REPLACEMENT = [f"remove {NODE} of acme", "remake acme"]


@pytest.fixture
def replica(sim):
    sim.settings["replaceAfter"] = "2m"
    sim.write_tenant("acme", id=1, controlPlane={"count": 3}, pools={"general": {"count": 1}})
    started = sim.start()
    assert sim.take_calls() == ["up acme"]
    return started


def run_until_a_call(sim):
    for _ in range(400):
        sim.run(1)
        if calls := sim.take_calls():
            return calls
    pytest.fail("nothing was run")


def test_a_vm_that_was_seen_to_be_gone_and_is_back_is_not_deleted(sim, replica):
    vm = sim.site.vm(NODE)
    sim.site.delete_vm(NODE)
    sim.world.blocked.add("acme")
    calls = run_until_a_call(sim)
    sim.site.snapshot = replace(sim.site.snapshot, guests={**sim.site.snapshot.guests, vm.vmid: vm})
    sim.world.blocked.clear()
    sim.sweep()
    assert (calls + sim.take_calls(), sim.site.vm(NODE) is vm) == (["remake acme"], True)


def test_a_vm_outside_its_pool_is_left_alone(sim, replica):
    sim.site.change_vm(NODE, pool=None)
    sim.world.hung_nodes.add(NODE)
    sim.run(5 * 60)
    assert "pveum pool modify tenantry/acme --vms 101004" in replica.message("acme", "Healing")
    assert sim.take_calls() == []


@pytest.mark.parametrize("change", ["it is Ready", "another fails", "its host is down", "it was stopped"])
def test_a_replacement_is_called_off_if_its_reason_has_passed_once_the_lock_is_held(sim, replica, change):
    sim.world.hung_nodes.add(NODE)
    sim.world.blocked.add("acme")
    assert run_until_a_call(sim) == REPLACEMENT[:1]
    {
        "it is Ready": sim.world.hung_nodes.clear,
        "another fails": lambda: sim.world.hung_nodes.add("acme-cp-3"),
        "its host is down": lambda: sim.site.offline_hosts.add(sim.site.vm(NODE).host),
        "it was stopped": lambda: sim.site.change_vm(NODE, status="stopped"),
    }[change]()
    sim.world.blocked.clear()
    sim.run(1)
    assert (replica.outcomes("acme")[:2], sim.site.vm(NODE) is None) == (["succeeded", "stopped"], False)
    sim.sweep()
    assert {*sim.take_calls()} <= {f"start {NODE}"}


def test_a_removal_that_was_killed_is_finished_and_its_machine_is_not_started(sim, replica):
    sim.world.hung_nodes.add(NODE)
    sim.world.blocked.add(NODE)
    run_until_a_call(sim)
    assert sim.site.vm(NODE).status == "stopped"
    replica.kill()
    for watch in replica.controller.watches.values():
        watch.release()
    sim.world.blocked.clear()
    successor = sim.start()
    sim.sweep()
    assert (successor.states(), sim.take_calls()) == ({"acme": "Ready"}, REPLACEMENT)
    assert [run["postMortem"] for run in successor.tenant("acme")["runs"]] == ["", f"post-mortems/{NODE}", ""]


def test_a_removal_that_cannot_finish_does_not_keep_an_edit_from_being_applied(sim, replica):
    sim.world.hung_nodes.add(NODE)
    sim.world.blocked.add(NODE)
    run_until_a_call(sim)
    replica.kill()
    for watch in replica.controller.watches.values():
        watch.release()
    sim.world.blocked.clear()
    sim.world.errors["acme"] = TemporaryError("the quorum is at risk")
    sim.write_tenant("acme", id=1, controlPlane={"count": 3}, pools={"general": {"count": 2}})
    sim.commit()
    sim.start()
    sim.run(60)
    assert sim.take_calls()[:3] == [REPLACEMENT[0], "up acme", REPLACEMENT[0]]


def test_a_removal_that_was_refused_does_not_count_as_a_replacement(sim, replica):
    sim.world.hung_nodes.add(NODE)
    sim.world.errors["acme"] = TemporaryError("Another run holds this stack.")
    run_until_a_call(sim)
    sim.world.errors.clear()
    sim.sweep()
    assert (replica.states(), sim.take_calls()) == ({"acme": "Ready"}, REPLACEMENT)


def test_a_run_that_wrote_the_state_and_failed_on_the_dead_node_does_not_end_healing(sim, replica):
    sim.world.hung_nodes.add(NODE)
    sim.world.errors["acme"] = TemporaryError(f"Node {NODE} is not Ready.")
    replica.controller.assessor.desired.runner.backend.checkpoints_of("acme")[0].write_text("another run's")
    assert run_until_a_call(sim) == ["up acme"]
    sim.run(6 * 60)
    assert REPLACEMENT[0] in sim.take_calls()
