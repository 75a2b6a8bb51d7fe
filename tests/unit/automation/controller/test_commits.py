"""What the controller does about each kind of commit."""

from datetime import datetime, timedelta

import pytest

from tenantry.automation.engine.ownership import ForeignResourceError
from tenantry.clients.waiting import TemporaryError

LABELLED = {"labels": {"example.com/a": "b"}}


def test_a_push_reaches_ready_and_a_failing_or_broken_tenant_holds_up_no_other(sim):
    replica = sim.start(workers=1)
    sim.write_tenant("a-huge", id=3, controlPlane={"memory": "999Gi"})
    sim.write_tenant("a-broken", id=4, count=1)
    sim.write_tenant("acme", id=1, pools={"general": {}})
    sim.write_tenant("globex", id=2)
    commit = sim.push()
    assert replica.states() == {
        "a-broken": "InvalidFile",
        "a-huge": "Failed",
        "acme": "Ready",
        "globex": "Ready",
    }
    assert replica.tenant("acme")["commit"] == replica.tenant("globex")["commit"] == commit
    assert replica.tenant("acme")["nodes"] == ["acme-cp-1", "acme-general-1"]
    assert replica.message("a-broken", "Synced").startswith("tenants/a-broken.yaml:")
    assert "not 999Gi" in replica.message("a-huge", "Synced")


def test_a_run_that_does_not_end_holds_up_no_other(sim):
    sim.world.blocked.add("acme")
    replica = sim.start("acme", "globex")
    assert replica.states() == {"acme": "Applying", "globex": "Ready"}


def test_a_commit_to_one_tenant_runs_no_other_and_sweeps_run_nothing(sim):
    replica = sim.start("acme", "globex")
    assert sim.take_calls() == ["up acme", "up globex"]
    sim.tenants["globex"]["controlPlane"] = LABELLED
    commit = sim.push()
    sim.run(300)
    assert sim.take_calls() == ["up globex"]
    view = replica.tenant("globex")
    assert (view["state"], view["commit"], view["runs"][0]["cause"]) == ("Ready", commit, "its file changed")


def test_without_a_webhook_a_commit_is_found_by_the_next_poll(sim):
    sim.settings["intervals"]["git"] = "1m"
    sim.start()
    sim.write_tenant("acme", id=1)
    sim.commit()
    sim.run(55)
    assert sim.take_calls() == []
    sim.run(10)
    assert sim.take_calls() == ["up acme"]


def test_a_temporary_failure_is_retried_ever_later_up_to_the_limit_until_it_ends(sim):
    sim.settings["intervals"] |= {"retry": "80s", "sweep": "1h"}
    sim.world.errors["acme"] = TemporaryError("The site answered 502.")
    replica = sim.start("acme")
    for longest in (10, 20, 40, 80, 80):
        runs = len(sim.world.calls)
        delay = datetime.fromisoformat(replica.tenant("acme")["retryAt"]) - sim.clock.now()
        assert 0.75 * longest - 2 <= delay.total_seconds() <= longest
        sim.run(int(delay.total_seconds()) - 1)
        assert len(sim.world.calls) == runs
        sim.run(2)
        assert len(sim.world.calls) == runs + 1
    sim.world.errors.clear()
    sim.run(80)
    assert replica.outcomes("acme") == ["failed"] * 6 + ["succeeded"]
    assert (replica.tenant("acme")["state"], replica.tenant("acme")["retryAt"]) == ("Ready", None)


def test_a_refusal_waits_for_the_longest_interval_but_not_for_a_request_or_a_mended_file(sim):
    sim.write_tenant("huge", id=1, controlPlane={"memory": "999Gi"})
    replica = sim.start()
    assert datetime.fromisoformat(replica.tenant("huge")["retryAt"]) > sim.clock.now() + timedelta(minutes=30)
    sim.run(600)
    assert replica.outcomes("huge") == ["failed"]
    replica.controller.on_request("huge")
    sim.run(1)
    sim.write_tenant("huge", id=1)
    sim.push()
    assert replica.outcomes("huge") == ["failed", "failed", "succeeded"]


def test_a_crash_in_one_run_is_that_tenants_failure_and_backs_off(sim):
    sim.world.errors["acme"] = KeyError("oops")
    replica = sim.start("acme", "globex", workers=1)
    assert replica.states() == {"acme": "Failed", "globex": "Ready"}
    assert replica.outcomes("acme") == ["failed"]
    (ended,) = replica.events("run-ended", level="error")
    assert "Tenantry failed with KeyError: 'oops'" in ended["message"]
    replica.lines.remove(ended)


def test_a_fleet_wide_change_stops_at_a_failed_wave_and_goes_on_after_the_retry(sim):
    sim.settings["canaries"] = ["globex"]
    replica = sim.start("acme", "globex", "initech")
    sim.take_calls()
    sim.world.errors["globex"] = TemporaryError("The site answered 502.")
    sim.fleet["defaults"]["ntp"] = ["127.0.0.123"]
    commit = sim.push()
    sim.sweep()
    assert replica.states() == {"acme": "Held", "globex": "Failed", "initech": "Held"}
    assert "failed on globex" in replica.message("acme", "Synced")
    assert set(sim.take_calls()) == {"up globex"}
    sim.world.errors.clear()
    sim.run(90)
    assert sim.take_calls() == ["up globex", "up acme", "up initech"]
    assert {(each["state"], each["commit"]) for each in replica.fleet()["tenants"]} == {("Ready", commit)}


def test_a_stack_with_a_users_own_resources_holds_up_no_wave_and_is_not_tried_again_soon(sim):
    sim.settings["canaries"] = ["globex"]
    replica = sim.start("acme", "globex", "initech")
    sim.take_calls()
    sim.world.errors["globex"] = ForeignResourceError("It has resources that are not Tenantry's.")
    sim.fleet["defaults"]["ntp"] = ["127.0.0.123"]
    sim.push()
    sim.run(90)
    assert replica.states() == {"acme": "Ready", "globex": "Failed", "initech": "Ready"}
    assert sim.take_calls() == ["up globex", "up acme", "up initech"]


def test_the_next_wave_waits_for_the_last_and_starts_without_a_sweep(sim):
    sim.settings["waves"] = ["1", "100%"]
    replica = sim.start("acme", "globex", "initech")
    sim.world.blocked |= {"acme", "globex", "initech"}
    sim.fleet["defaults"]["ntp"] = ["127.0.0.123"]
    sim.push()
    assert list(replica.states().values()) == ["Applying", "Waiting", "Waiting"]
    sim.world.blocked.remove("acme")
    sim.run(1)
    assert list(replica.states().values()) == ["Ready", "Applying", "Applying"]


def test_a_newer_commit_stops_a_run_only_if_it_changes_that_tenant(sim):
    replica = sim.start("globex")
    sim.world.blocked.add("globex")
    sim.tenants["globex"]["controlPlane"] = LABELLED
    sim.push()
    sim.write_tenant("copy", id=1)
    sim.push()
    assert replica.states() == {"copy": "Failed", "globex": "Applying"}
    assert replica.outcomes("globex") == ["succeeded", "running"]
    del sim.tenants["copy"], sim.tenants["globex"]["controlPlane"]
    commit = sim.push()
    sim.world.blocked.clear()
    sim.run(1)
    assert replica.outcomes("globex") == ["succeeded", "stopped", "succeeded"]
    assert "a newer commit changes this tenant" in replica.tenant("globex")["runs"][1]["error"]
    assert (replica.states(), replica.tenant("globex")["commit"]) == ({"globex": "Ready"}, commit)


@pytest.mark.parametrize(
    ("breakage", "words"),
    [({"stat": 1}, "stat: unknown key"), ({"runner": {"namespace": "other"}}, "takes a restart")],
)
def test_nothing_is_run_while_fleet_yaml_is_broken(sim, breakage, words):
    replica, good = sim.start("acme"), sim.fleet
    sim.take_calls()
    sim.fleet = good | breakage
    sim.write_tenant("globex", id=2)
    sim.push()
    sim.site.change_vm("acme-cp-1", status="stopped")
    sim.sweep()
    assert words in replica.fleet()["errors"][0]
    assert sim.take_calls() == []
    sim.fleet = good
    sim.push()
    assert (replica.fleet()["errors"], sim.take_calls()) == ([], ["up globex", "start acme-cp-1"])


def test_a_failed_fetch_is_shown_and_logged_once_and_changes_nothing(sim):
    sim.settings["intervals"]["git"] = "10s"
    replica = sim.start("acme")
    sim.repository.error = "Git does not answer."
    sim.sweep()
    assert (replica.fleet()["errors"], replica.states()) == (["Git does not answer."], {"acme": "Ready"})
    sim.repository.error = ""
    sim.sweep()
    assert [each["level"] for each in replica.events("fetch")] == ["error", "info"]
    assert sim.take_calls() == ["up acme"]


def test_a_paused_tenant_waits_until_the_pause_is_lifted(sim):
    replica = sim.start("acme")
    sim.take_calls()
    sim.settings["tenants"] = {"acme": {"paused": True}}
    sim.tenants["acme"]["controlPlane"] = LABELLED
    sim.push()
    replica.controller.on_request("acme")
    sim.sweep()
    assert (replica.states(), sim.take_calls()) == ({"acme": "Paused"}, [])
    del sim.settings["tenants"]
    sim.push()
    assert (replica.states(), sim.take_calls()) == ({"acme": "Ready"}, ["up acme"])


def test_a_renamed_tenant_is_orphaned_and_whole_and_only_a_marker_destroys_it(sim):
    replica = sim.start("acme", "globex")
    sim.take_calls()
    before = sim.site.snapshot
    sim.tenants["renamed"] = sim.tenants.pop("globex")
    sim.push()
    sim.run(300)
    assert replica.states() == {"acme": "Ready", "globex": "Orphaned", "renamed": "Failed"}
    assert "cannot be renamed" in replica.message("renamed", "Synced")
    assert (sim.site.snapshot, sim.take_calls()) == (before, ["up renamed"])

    del sim.tenants["renamed"]
    sim.settings["destroy"] = ["globex"]
    sim.push()
    sim.sweep()
    assert replica.states() == {"acme": "Ready", "globex": "Destroyed"}
    assert (list(sim.site.snapshot.ledgers), sim.take_calls()) == (["acme"], ["destroy globex"])

    del sim.settings["destroy"]
    sim.push()
    assert replica.states() == {"acme": "Ready"}


def test_a_tenant_that_was_never_made_is_forgotten_with_its_file(sim):
    sim.write_tenant("huge", id=1, controlPlane={"memory": "999Gi"})
    sim.write_tenant("broken", id=2, count=1)
    replica = sim.start("acme")
    del sim.tenants["huge"], sim.tenants["broken"]
    sim.push()
    assert replica.states() == {"acme": "Ready"}
