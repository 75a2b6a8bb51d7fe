"""What the controller, and `scale`, do about the orders in a tenant's node record."""

from dataclasses import replace

import pytest

from tenantry.automation.controller.autoscaler.backend import Backend
from tenantry.automation.controller.logs import RunLog
from tenantry.automation.engine.events import Recorder
from tenantry.automation.reconcile import manual_scaling
from tenantry.automation.reconcile.scaling import Scaler
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.run_variables import EXCUSED_VARIABLE
from tenantry.fleet.scaling.record import NodeRecord, PoolNodes
from tests.support import fleets
from tests.support.windowed_runner import use_windows


def web(*numbers):
    return [f"acme-web-{number}" for number in numbers]


def started(sim, *others, **pool):
    sim.write_tenant("acme", id=9, pools={"web": {"min": 0, "max": 5, **pool}})
    replica = sim.start(*others)
    sim.run(10)
    sim.take_calls()
    return replica


def order(sim, replica, change, then=3):
    assessor = replica.controller.assessor
    Scaler(assessor).order(assessor.record_of("acme"), "web", change)
    replica.controller.on_scaling("acme")
    sim.run(then)


def grow(amount):
    return lambda pool: pool.grown(amount)


def scale(replica, size, pool="web"):
    recorder = Recorder(RunLog(replica.controller.log, "acme", ""))
    return manual_scaling.scale(replica.controller.assessor, recorder, "acme", pool, size)


def on_site(sim):
    ledger = sim.site.snapshot.ledgers["acme"]
    return sorted(node for node, entry in ledger.nodes.items() if "web" in node and not entry.retired)


def entry(sim):
    return sim.world.node_records.get("acme").pools["web"]


def conditions(replica):
    return {each["type"]: each["reason"] for each in replica.tenant("acme")["conditions"]}


def last_tenant(sim):
    return sim.world.last_runs["acme"][1]


def test_an_order_is_carried_out_at_once_and_then_nothing_more_runs(sim):
    replica = started(sim)
    order(sim, replica, grow(3))
    assert on_site(sim) == replica.tenant("acme")["pools"]["web"]["nodes"] == web(1, 2, 3)
    order(sim, replica, lambda pool: pool.without(web(2)))
    assert (on_site(sim), entry(sim).leaving) == (web(1, 3), ())
    run = replica.tenant("acme")["runs"][0]
    assert (run["action"], run["cause"]) == ("scale", "pool web goes from 3 to 2 nodes, without acme-web-2")
    sim.sweep()
    assert (sim.take_calls(), replica.states()) == (["up acme"] * 2, {"acme": "Ready"})


def test_removals_that_come_one_by_one_take_one_run(sim):
    replica = started(sim)
    order(sim, replica, grow(3))
    sim.take_calls()
    backend = Backend(replica.controller)
    backend.order("acme", "web", lambda pool: pool.without(web(1)))
    sim.run(1)
    backend.order("acme", "web", lambda pool: pool.without(web(3)))
    sim.run(3)
    assert (on_site(sim), sim.take_calls()) == (web(2), ["up acme"])


def test_an_order_that_no_replica_was_told_of_is_found_by_the_sweep(sim):
    assessor = started(sim).controller.assessor
    pool = Scaler(assessor).pools_of(assessor.record_of("acme"))["web"]
    sim.world.node_records.update("acme", lambda nodes: nodes.with_pool("web", pool.grown(1)))
    sim.sweep()
    assert on_site(sim) == web(1)


def test_a_commit_keeps_the_nodes_even_if_the_record_is_lost_and_writes_it_again(sim):
    replica = started(sim)
    order(sim, replica, grow(3))
    order(sim, replica, lambda pool: pool.without(web(1)))
    sim.world.node_records.records.clear()
    sim.sweep()
    sim.tenants["acme"]["pools"]["web"]["labels"] = {"tier": "front"}
    sim.push()
    assert on_site(sim) == [*entry(sim).nodes] == web(2, 3)


def test_a_commit_that_overtakes_a_scaling_ends_with_both(sim):
    replica = started(sim)
    sim.world.blocked.add("acme")
    order(sim, replica, grow(2))
    sim.tenants["acme"]["pools"]["web"]["labels"] = {"tier": "front"}
    sim.push()
    order(sim, replica, grow(1))
    sim.world.blocked.clear()
    sim.run(10)
    assert (on_site(sim), last_tenant(sim).pools["web"].labels) == (web(1, 2, 3), {"tier": "front"})
    assert replica.outcomes("acme")[1] == "stopped"
    assert replica.states() == {"acme": "Ready"}


def held_by_a_wave(sim):
    sim.settings["canaries"] = ["first"]
    replica = started(sim, "first")
    sim.world.errors["first"] = InputError("It breaks.")
    sim.fleet["defaults"]["ntp"] = ["ntp.example.com"]
    sim.push()
    sim.sweep()
    assert replica.states()["acme"] == "Held"
    return replica


def test_scaling_passes_a_wave_without_the_change_that_waits_for_it(sim):
    replica = held_by_a_wave(sim)
    commit = replica.tenant("acme")["commit"]
    order(sim, replica, grow(2))
    runner, tenant = sim.world.last_runs["acme"]
    assert (on_site(sim), tenant.settings.ntp, runner.may_disrupt) == (web(1, 2), [], False)
    assert (replica.states()["acme"], replica.tenant("acme")["commit"]) == ("Held", commit)
    sim.world.errors.clear()
    replica.controller.on_request("first")
    sim.run(10)
    assert (on_site(sim), last_tenant(sim).settings.ntp) == (web(1, 2), ["ntp.example.com"])


def test_an_order_that_another_replica_takes_passes_no_wave_either(sim):
    sim.settings["namespace"] = "tenantry"
    held_by_a_wave(sim)
    other = sim.start()
    assert other.held == []
    order(sim, other, grow(1), then=10)
    assert (on_site(sim), last_tenant(sim).settings.ntp) == (web(1), [])


def test_another_replica_passes_a_removal_on_at_once(sim):
    sim.settings["namespace"] = "tenantry"
    order(sim, started(sim), grow(1))
    other = sim.start()
    Backend(other.controller).order("acme", "web", lambda pool: pool.without(web(1)))
    other.namespace.is_reachable = False
    sim.run(10)
    assert on_site(sim) == []


def test_a_failed_scaling_is_retried_with_the_same_files_and_says_why_meanwhile(sim):
    replica = held_by_a_wave(sim)
    sim.world.errors["acme"] = TemporaryError("The image did not download.")
    order(sim, replica, grow(1))
    assert replica.message("acme", "Scaled") == "The image did not download."
    del sim.world.errors["acme"]
    sim.run(12)
    assert (on_site(sim), last_tenant(sim).settings.ntp) == (web(1), [])
    assert "Scaled" not in conditions(replica)


def test_scaling_waits_if_another_run_may_have_applied_the_waiting_change(sim):
    replica = held_by_a_wave(sim)
    replica.controller.assessor.desired.runner.backend.checkpoints_of("acme")[0].write_text("written")
    order(sim, replica, grow(1))
    assert (on_site(sim), conditions(replica)["Scaled"]) == ([], "ScalingBlocked")
    assert "another run has changed it" in replica.message("acme", "Scaled")
    with pytest.raises(TenantryError, match="Run: tenantry up acme"):
        scale(replica, 2)


@pytest.mark.parametrize("edit", [{"cpus": 4}, {"pools": {"web": {"min": 0, "max": 5}, "big": {"cpu": 512}}}])
def test_a_file_that_is_broken_or_refused_does_not_stop_scaling(sim, edit):
    sim.files["profiles/base.yaml"] = {"ntp": ["ntp.example.com"]}
    sim.write_tenant("acme", id=9, extends="base", pools={"web": {"min": 0, "max": 5}})
    replica = sim.start()
    sim.tenants["acme"] |= edit
    sim.files["profiles/base.yaml"] = {}
    sim.push()
    state = replica.states()["acme"]
    order(sim, replica, grow(1))
    assert (on_site(sim), last_tenant(sim).settings.ntp) == (web(1), ["ntp.example.com"])
    assert replica.states()["acme"] == state in ("InvalidFile", "Failed")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"secrets": {"harbor": {"env": "HARBOR", "tenants": ["first"]}}}, "harbor is no longer granted"),
        ({"sites": {"dc1": fleets.SITE | {"quota": {"cpu": 4}}}}, "the quota in fleet.yaml is 4"),
        ({"sites": {"dc1": fleets.SITE | {"draining": ["pve2"]}}}, "other hosts are draining"),
    ],
)
def test_scaling_never_goes_by_what_the_operator_has_withdrawn(sim, monkeypatch, edit, words):
    monkeypatch.setenv("HARBOR", "a password of the registry")
    sim.has_passphrase = True
    sim.fleet["secrets"] = {"harbor": {"env": "HARBOR", "tenants": "all"}}
    login = {"username": "puller", "password": {"$secret": "harbor"}}
    sim.fleet["defaults"]["registries"] = {"harbor.example.com": login}
    replica = held_by_a_wave(sim)
    del sim.fleet["defaults"]["registries"]
    sim.fleet |= edit
    sim.push()
    order(sim, replica, grow(1))
    assert on_site(sim) == []
    assert words in replica.message("acme", "Scaled")


def test_a_scaling_that_was_killed_does_not_hide_another_runs_write(sim):
    replica = held_by_a_wave(sim)
    sim.world.blocked.add("acme")
    order(sim, replica, grow(1))
    replica.kill()
    for watch in replica.controller.watches.values():
        watch.release()
    sim.world.blocked.clear()
    replica.controller.assessor.desired.runner.backend.checkpoints_of("acme")[0].write_text("written")
    successor = sim.start()
    assert (on_site(sim), conditions(successor)["Scaled"]) == ([], "ScalingBlocked")


def test_scale_does_not_apply_a_checkout_over_what_another_run_has_written(sim):
    replica = started(sim)
    replica.controller.assessor.desired.runner.backend.checkpoints_of("acme")[0].write_text("written")
    with pytest.raises(TenantryError, match="another run has changed it"):
        scale(replica, 1)


def test_a_failed_run_of_the_same_files_does_not_hold_up_an_order(sim):
    replica = started(sim)
    replica.controller.assessor.desired.runner.backend.checkpoints_of("acme")[0].write_text("written")
    sim.world.errors["acme"] = InputError("A node is down.")
    sim.sweep()
    assert replica.states() == {"acme": "Failed"}
    sim.world.errors.clear()
    order(sim, replica, grow(1))
    assert on_site(sim) == web(1)


def test_a_drain_that_a_tenant_blocks_holds_up_no_wave(sim):
    replica = started(sim, "second", "third")
    order(sim, replica, grow(1))
    sim.world.errors["acme"] = TemporaryError("A budget allows no eviction.")
    order(sim, replica, lambda pool: pool.without(web(1)))
    sim.fleet["defaults"]["ntp"] = ["ntp.example.com"]
    sim.push()
    sim.sweep()
    assert replica.states() == {"acme": "Failed", "second": "Ready", "third": "Ready"}


def test_a_canary_that_is_growing_still_holds_up_a_wave(sim):
    replica = started(sim, "second", "third")
    sim.world.blocked.add("acme")
    order(sim, replica, grow(1))
    sim.world.errors["acme"] = InputError("The change breaks every cluster.")
    sim.fleet["defaults"]["ntp"] = ["ntp.example.com"]
    sim.push()
    sim.world.blocked.clear()
    sim.sweep()
    assert replica.states() == {"acme": "Failed", "second": "Held", "third": "Held"}


def test_scaling_passes_a_window_and_new_nodes_get_the_version_in_force(sim):
    use_windows(sim)
    sim.settings["windows"] = ["Tue 02:00-05:00 Europe/Berlin"]
    replica = started(sim)
    sim.tenants["acme"]["talos"] = "1.12.7"
    sim.push()
    order(sim, replica, grow(2))
    assert sim.states["acme"].talos == dict.fromkeys(["acme-cp-1", *web(1, 2)], "1.12.6")
    assert replica.states() == {"acme": "AwaitingWindow"}


def test_a_full_site_gets_the_nodes_that_fit_and_refuses_the_rest(sim):
    sim.site.snapshot = replace(sim.site.snapshot, hosts=(fleets.host("pve1", memory=48),))
    replica = started(sim, memory="16Gi")
    order(sim, replica, grow(4), then=10)
    assert (on_site(sim), sorted(entry(sim).refused)) == (web(1, 2), web(3, 4))
    assert (replica.states(), conditions(replica)["Scaled"]) == ({"acme": "Ready"}, "NoRoom")
    assert "no room for acme-web-3, acme-web-4" in replica.message("acme", "Scaled")
    assert "pve1" in replica.message("acme", "Scaled")
    sim.take_calls()
    order(sim, replica, lambda pool: pool.without(web(3, 4)))
    sim.sweep()
    assert (sim.take_calls(), conditions(replica)["Scaled"]) == ([], "NoRoom")
    sim.clock.advance(3600)
    sim.sweep()
    assert "Scaled" not in conditions(replica)


def test_scale_quotes_a_lack_of_room_only_if_it_has_met_it(sim):
    sim.site.snapshot = replace(sim.site.snapshot, hosts=(fleets.host("pve1", memory=48),))
    replica = started(sim, memory="16Gi")
    assert "no room for acme-web-3" in scale(replica, 3).problems[0]
    update = sim.world.node_records.update

    def overruled(tenant, change):
        update(tenant, change)
        return update(tenant, lambda nodes: nodes.with_pool("web", PoolNodes(nodes=web(1, 2))))

    sim.world.node_records.update = overruled
    assert scale(replica, 1).problems == ["It was asked for 1. See: tenantry status acme"]


def test_a_commit_that_does_not_fit_costs_no_machine_and_no_order(sim):
    replica = started(sim)
    order(sim, replica, grow(2))
    sim.site.change_vm("acme-web-2", status="stopped")
    replica.controller.assessor.stores.records.delete("acme")
    sim.world.node_records.records["acme"] = NodeRecord(pools={"web": PoolNodes(nodes=web(1, 2, 3))})
    sim.tenants["acme"]["pools"]["big"] = {"cpu": 512}
    sim.push()
    assert (replica.states(), entry(sim)) == ({"acme": "Failed"}, PoolNodes(nodes=web(1, 2, 3)))
    del sim.tenants["acme"]["pools"]["big"]
    sim.push()
    assert on_site(sim) == web(1, 2, 3)


def test_a_node_that_was_down_before_is_not_waited_for_and_is_still_healed(sim):
    replica = started(sim, min=3)
    sim.world.hung_nodes.add("acme-web-1")
    sim.sweep()
    order(sim, replica, grow(1))
    assert sim.world.last_runs["acme"][0].settings[EXCUSED_VARIABLE].split(",") == [
        "acme-cp-1",
        *web(1, 2, 3),
    ]
    assert (on_site(sim), replica.states()) == (web(1, 2, 3, 4), {"acme": "NotReady"})
    sim.clock.advance(15 * 60)
    sim.sweep()
    assert "remove acme-web-1 of acme" in sim.take_calls()
    assert (on_site(sim), replica.states()) == (web(1, 2, 3, 4), {"acme": "Ready"})


def test_a_node_whose_removal_was_cut_short_is_not_one_to_repair(sim):
    replica = shrinking_in_vain(sim, 2, 2)
    sim.world.hung_nodes.update(web(2))
    sim.sweep()
    nodes = {each["name"]: each["ready"] for each in replica.tenant("acme")["machines"]}
    assert (replica.message("acme", "Ready"), nodes["acme-web-1"], nodes["acme-web-2"]) == ("", True, None)
    assert conditions(replica)["Scaled"] == "ScalingFailed"
    sim.world.hung_nodes.update(web(1))
    sim.sweep()
    assert replica.message("acme", "Ready").startswith("Node acme-web-1 ")


def shrinking_in_vain(sim, count, *leaving):
    replica = started(sim)
    order(sim, replica, grow(count))
    sim.world.errors["acme"] = TemporaryError("The VM is locked.")
    order(sim, replica, lambda pool: pool.without(web(*leaving)))
    return replica


def test_healing_passes_over_the_nodes_that_are_leaving(sim):
    shrinking_in_vain(sim, 4, 2, 3)
    sim.site.change_vm("acme-web-2", status="stopped")
    sim.world.hung_nodes.update(web(1, 3))
    sim.run(20 * 60)
    assert {*sim.take_calls()} == {"up acme", "remove acme-web-1 of acme"}


def test_an_order_that_was_seen_earlier_excuses_no_node_of_a_pool_that_has_a_count_now(sim):
    replica = shrinking_in_vain(sim, 2, 2)
    outdated = sim.world.node_records.get("acme")
    sim.world.errors.clear()
    sim.tenants["acme"]["pools"] = {"web": {"count": 2}}
    sim.push()
    assessor = replica.controller.assessor
    assessor.stores.node_records.update(assessor.desired.fleet, "acme", lambda _: outdated)
    sim.world.hung_nodes.update(web(2))
    sim.sweep()
    assert replica.states() == {"acme": "NotReady"}


def test_an_order_passes_over_a_name_that_is_retired(sim):
    replica = started(sim)
    sim.tenants["acme"]["retired"] = web(1)
    sim.push()
    order(sim, replica, grow(1), then=0)
    assert [*entry(sim).nodes] == web(2)


def test_a_tenant_whose_file_is_gone_takes_no_order(sim):
    replica = started(sim)
    del sim.tenants["acme"]
    sim.push()
    with pytest.raises(InputError, match="Put the file back"):
        order(sim, replica, grow(1))


def test_an_order_that_waited_through_a_pause_does_not_leave_it_shown_as_paused(sim):
    replica = started(sim)
    sim.settings["paused"] = True
    sim.push()
    sim.world.node_records.records["acme"] = NodeRecord(pools={"web": PoolNodes(nodes=web(1))})
    sim.sweep()
    assert (replica.states(), conditions(replica)["Scaled"]) == ({"acme": "Paused"}, "ScalingBlocked")
    sim.settings["paused"] = False
    sim.push()
    assert (on_site(sim), replica.states()) == (web(1), {"acme": "Ready"})


def test_a_scaling_that_was_killed_is_finished_by_the_next_scale(sim):
    replica = started(sim)
    sim.world.blocked.add("acme")
    order(sim, replica, grow(1))
    replica.controller.assessor.desired.runner.backend.checkpoints_of("acme")[0].write_text("half")
    replica.kill()
    sim.world.blocked.clear()
    assert scale(replica, 1) == manual_scaling.Scaled(tuple(web(1)), [])


def test_an_order_that_waits_for_a_broken_fleet_file_says_so(sim):
    replica = started(sim)
    sim.fleet["nonsense"] = True
    sim.push()
    order(sim, replica, grow(1))
    assert (on_site(sim), conditions(replica)["Scaled"]) == ([], "ScalingBlocked")
    assert "fleet.yaml is broken: pool web goes from 0 to 1 node" in replica.message("acme", "Scaled")
    del sim.fleet["nonsense"]
    sim.push()
    assert (on_site(sim), "Scaled" in conditions(replica)) == (web(1), False)


def test_a_paused_tenant_takes_no_order(sim):
    replica = started(sim)
    sim.settings["tenants"] = {"acme": {"paused": True}}
    sim.push()
    with pytest.raises(InputError, match="pauses acme"):
        order(sim, replica, grow(1))
    with pytest.raises(InputError, match="pauses acme"):
        scale(replica, 1)


@pytest.mark.parametrize("has_ccm", [True, False])
def test_scale_sets_the_size_and_takes_a_node_that_is_down_first(sim, has_ccm):
    sim.fleet["defaults"]["ccm"] = has_ccm
    replica = started(sim)
    assert scale(replica, 3) == manual_scaling.Scaled(tuple(web(1, 2, 3)), [])
    sim.world.hung_nodes.add("acme-web-1")
    assert scale(replica, 2) == manual_scaling.Scaled(tuple(web(2, 3)), [])
    sim.tenants["acme"]["ntp"] = ["ntp.example.com"]
    sim.push()
    assert (on_site(sim), bool(sim.world.node_records.records)) == (web(2, 3), has_ccm)


def test_scale_to_the_same_size_runs_nothing_and_leaves_a_waiting_change_alone(sim):
    replica = held_by_a_wave(sim)
    sim.take_calls()
    assert scale(replica, 0).problems == []
    assert (sim.take_calls(), replica.states()["acme"]) == ([], "Held")


@pytest.mark.parametrize(
    ("pool", "size", "words"),
    [
        ("web", 6, "`min: 0` and `max: 5`, so it cannot have 6"),
        ("wbe", 1, "did you mean 'web'"),
        ("db", 2, "fixed"),
    ],
)
def test_scale_names_what_is_wrong(sim, pool, size, words):
    replica = started(sim)
    sim.tenants["acme"]["pools"]["db"] = {"count": 1}
    sim.push()
    with pytest.raises(InputError, match=words):
        scale(replica, size, pool)
