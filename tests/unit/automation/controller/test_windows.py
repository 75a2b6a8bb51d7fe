"""What the controller does about a tenant's windows. The clock starts on a Monday, at 12:00 UTC."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tenantry.automation.controller import pages
from tenantry.automation.controller.logs import RunLog
from tenantry.automation.controller.metrics import Metrics
from tenantry.automation.engine.cancellation import Cancellation
from tenantry.automation.engine.events import Recorder
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.decision import Request
from tenantry.automation.reconcile.reconciler import Reconciler
from tenantry.clients.waiting import TemporaryError
from tenantry.sites.state import SiteState
from tests.support.windowed_runner import use_windows

OLD, NEW = "1.12.6", "1.12.7"
TUESDAY, THURSDAY = "Tue 02:00-05:00 Europe/Berlin", "Thu 02:00-05:00 Europe/Berlin"
OPENS, CLOSES, REOPENS = (datetime(2026, 1, day, hour, tzinfo=UTC) for day, hour in ((6, 1), (6, 4), (13, 1)))


@pytest.fixture
def sim(sim):
    use_windows(sim)
    sim.settings |= {"windows": [TUESDAY], "namespace": "tenantry"}
    sim.settings["intervals"] |= {"refresh": "365d", "lease": "999d"}
    return sim


def go_to(sim, moment, then=3):
    sim.clock.advance((moment - sim.clock.now()).total_seconds())
    sim.run(then)


def versions(sim, name="acme"):
    return set(sim.states[name].talos.values())


def upgrading(sim, **fields):
    """Starts acme with three workers, and pushes an upgrade outside its window."""
    sim.write_tenant("acme", id=1, pools={"web": {"count": 3}})
    replica = sim.start()
    sim.tenants["acme"] |= {"talos": NEW, **fields}
    sim.push()
    sim.take_calls()
    return replica


def test_an_upgrade_waits_the_rest_does_not_and_the_controller_wakes_for_the_window(sim):
    sim.settings["intervals"]["sweep"] = "30d"
    replica = upgrading(sim, pools={"web": {"count": 4}})
    assert (len(sim.states["acme"].talos), versions(sim)) == (5, {OLD})
    view = replica.tenant("acme")
    assert view["state"] == "AwaitingWindow"
    assert view["waiting"] == {"changes": [f"talos: from {OLD} to {NEW}"], "until": OPENS.isoformat()}
    assert "until Tue 2026-01-06 02:00 Europe/Berlin" in replica.message("acme", "Synced")
    assert "opens in 12 h" in pages.tenant(view, sim.clock.now())
    samples = {
        each.name: each.value
        for one in Metrics(replica.controller, Counter()).collect()
        for each in one.samples
    }
    assert samples["tenantry_tenant_waiting_changes"] == 1
    assert samples["tenantry_tenant_window_timestamp_seconds"] == OPENS.timestamp()

    go_to(sim, OPENS.replace(hour=0, minute=59), then=58)
    assert sim.take_calls() == []
    sim.run(3)
    assert (sim.take_calls(), versions(sim)) == (["up acme"], {NEW})
    assert (replica.states(), replica.tenant("acme")["waiting"]) == ({"acme": "Ready"}, None)


def test_healing_drift_correction_and_a_request_keep_to_the_settings_in_force(sim):
    sim.settings["drift"] = "correct"
    replica = upgrading(sim)
    sim.site.delete_vm("acme-web-2")
    sim.sweep()
    sim.site.acl.clear()
    sim.sweep()
    replica.controller.on_request("acme")
    sim.sweep()
    assert sim.take_calls() == ["remake acme", "refresh acme"]
    assert (versions(sim), replica.states()) == ({OLD}, {"acme": "AwaitingWindow"})


def test_the_wait_outlasts_a_restart_and_lost_records(sim):
    upgrading(sim).stop()
    sim.shared_records.clear()
    replica = sim.start()
    assert (sim.take_calls(), versions(sim)) == (["up acme"], {OLD})
    assert replica.states() == {"acme": "AwaitingWindow"}


def test_a_revert_ends_the_wait(sim):
    replica = upgrading(sim)
    del sim.tenants["acme"]["talos"]
    sim.push()
    assert replica.states() == {"acme": "Ready"}


def test_removing_the_windows_lets_the_change_go(sim):
    upgrading(sim)
    sim.settings["tenants"] = {"acme": {"windows": []}}
    sim.push()
    assert (versions(sim), sim.states["acme"].in_force) == ({NEW}, "")


def test_new_windows_take_one_run_to_store_the_settings_in_force(sim):
    del sim.settings["windows"]
    sim.start("acme")
    sim.settings["windows"] = [TUESDAY]
    sim.push()
    sim.sweep()
    assert sim.take_calls() == ["up acme", "up acme"]
    assert sim.states["acme"].in_force


@pytest.mark.parametrize(
    ("edit", "waiting"),
    [
        ({"talos": NEW}, f"talos: from {OLD} to {NEW}"),
        ({"controlPlane": {"memory": "8Gi"}}, "controlPlane.memory: from 4Gi to 8Gi"),
        ({"extensions": ["siderolabs/zfs"]}, "everything, since the nodes would get other software"),
        ({"retired": ["acme-web-1"]}, "everything, since nodes would be replaced"),
    ],
)
def test_a_change_that_comes_with_the_first_windows_waits_too(sim, edit, waiting):
    del sim.settings["windows"]
    sim.write_tenant("acme", id=1, pools={"web": {}})
    replica = sim.start()
    nodes = sim.states["acme"].asked
    sim.settings["windows"] = [TUESDAY]
    sim.tenants["acme"] |= edit
    sim.push()
    sim.sweep()
    assert (replica.tenant("acme")["waiting"]["changes"], sim.states["acme"].asked) == ([waiting], nodes)
    assert len(replica.outcomes("acme")) == 2
    go_to(sim, OPENS)
    assert replica.states() == {"acme": "Ready"}
    assert sim.states["acme"].rolled_out != nodes


def test_a_run_that_is_under_way_when_the_window_closes_goes_on_to_its_end(sim):
    replica = upgrading(sim)
    sim.world.blocked.add("acme")
    go_to(sim, OPENS)
    go_to(sim, CLOSES, then=70)
    sim.world.blocked.clear()
    sim.run(2)
    assert (versions(sim), replica.outcomes("acme")) == ({NEW}, ["succeeded"] * 3)


def test_an_upgrade_that_failed_goes_on_in_the_next_window_and_only_machines_are_started_meanwhile(sim):
    replica = upgrading(sim)
    sim.world.errors["acme"] = TemporaryError("a drain was blocked")
    go_to(sim, OPENS)
    sim.world.errors.clear()
    sim.take_calls()
    # The run that failed has written the state.
    sim.world.stacks["acme"] = replace(sim.world.stacks["acme"], on_site=SiteState("half upgraded"))
    replica.controller.assessor.desired.runner.backend.checkpoints_of("acme")[0].write_text("half upgraded")
    go_to(sim, CLOSES, then=130)
    assert replica.outcomes("acme")[-2:] == ["failed", "stopped"]
    assert replica.states() == {"acme": "Failed"}
    message = replica.message("acme", "Synced")
    assert all(each in message for each in ("an upgrade is unfinished", "2026-01-13", "a drain was blocked"))

    sim.site.change_vm("acme-web-1", status="stopped")
    sim.sweep()
    sim.site.delete_vm("acme-web-2")
    sim.run(130)
    assert sim.take_calls() == ["start acme-web-1"]
    go_to(sim, REOPENS, then=70)
    assert (versions(sim), replica.states()) == ({NEW}, {"acme": "Ready"})


def test_a_failure_outside_the_window_says_how_to_apply_what_waits(sim):
    replica = upgrading(sim)
    sim.world.errors["acme"] = TemporaryError("a VM did not start")
    sim.tenants["acme"]["dns"] = ["127.0.0.53"]
    sim.push()
    assert replica.message("acme", "Synced").endswith("run: tenantry up acme --now")


def test_an_operator_can_go_ahead_now(sim):
    replica = upgrading(sim)
    assessor = Assessor(
        replica.controller.assessor.desired, replica.controller.assessor.stores, ignores_windows=True
    )
    replica.stop()
    recorder = Recorder(RunLog(replica.controller.log, "acme", ""))
    result = Reconciler(assessor, recorder, Cancellation()).reconcile(
        "acme", Request(manual=True), Freshness(sim.clock.time())
    )
    assert (result.record.state, versions(sim)) == ("Ready", {NEW})


def test_a_fleet_wide_upgrade_goes_in_waves_inside_the_window_and_stops_at_a_failure(sim):
    sim.settings["canaries"] = ["globex"]
    replica = sim.start("acme", "globex", "initech")
    sim.fleet["defaults"]["talos"] = NEW
    sim.push()
    assert set(replica.states().values()) == {"AwaitingWindow"}
    sim.take_calls()
    sim.world.errors["globex"] = TemporaryError("it did not boot")
    go_to(sim, OPENS)
    assert sim.take_calls() == ["up globex"]
    sim.sweep()
    assert replica.states() == {"acme": "Held", "globex": "Failed", "initech": "Held"}
    assert set(sim.take_calls()) == {"up globex"}
    sim.world.errors.clear()
    sim.run(120)
    assert sim.take_calls() == ["up globex", "up acme", "up initech"]
    assert set(replica.states().values()) == {"Ready"}


def test_a_waiting_canary_holds_up_nobody_and_vouches_for_nobody(sim):
    sim.settings |= {"windows": [], "canaries": ["acme"], "waves": ["1", "100%"]}
    sim.settings["tenants"] = {"acme": {"windows": [THURSDAY]}}
    replica = sim.start("acme", "globex", "initech")
    sim.take_calls()
    sim.world.blocked.add("globex")
    sim.fleet["defaults"]["talos"] = NEW
    sim.push()
    assert replica.states() == {"acme": "AwaitingWindow", "globex": "Applying", "initech": "Waiting"}
    sim.world.blocked.clear()
    sim.run(3)
    assert replica.states() == {"acme": "AwaitingWindow", "globex": "Ready", "initech": "Ready"}


def test_a_tenant_of_which_nothing_can_be_applied_holds_up_no_wave(sim):
    del sim.settings["windows"]
    replica = sim.start("acme", "globex")
    sim.settings["tenants"] = {"acme": {"windows": [TUESDAY]}}
    sim.fleet["defaults"]["extensions"] = ["siderolabs/zfs"]
    sim.push()
    assert replica.states() == {"acme": "AwaitingWindow", "globex": "Ready"}
