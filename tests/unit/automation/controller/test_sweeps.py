"""What the controller does with no commit: health, drift, healing and backups."""

import pytest

from tenantry.automation.controller import pages
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.health.readiness import ExpectedNode
from tenantry.fleet.route import Route
from tests.support.simulation import SITES

NODES = {"controlPlane": {"count": 3}, "pools": {"general": {"count": 1}}}


@pytest.fixture
def replica(sim):
    """Has applied acme, which has three control-plane nodes and a worker."""
    sim.write_tenant("acme", id=1, **NODES)
    started = sim.start()
    assert sim.take_calls() == ["up acme"]
    return started


def test_a_node_that_turns_unhealthy_and_recovers_shows_without_a_run(sim, replica):
    sim.world.hung_nodes.add("acme-general-1")
    sim.sweep()
    view = replica.tenant("acme")
    assert (view["state"], [each["ready"] for each in view["machines"]]) == (
        "NotReady",
        [True, True, True, False],
    )
    sim.world.hung_nodes.clear()
    sim.sweep()
    assert (replica.states(), sim.take_calls()) == ({"acme": "Ready"}, [])


def test_without_watches_a_sweep_reads_the_site_and_the_management_cluster_once_for_all_tenants(sim):
    sim.start("acme", "globex", "initech").watcher.is_down = True
    sim.sweep()
    sim.site.reads = 0
    sim.world.reads.clear()
    sim.run(60)
    assert (sim.site.reads, sim.world.reads["deployments"], sim.world.reads["management"]) == (1, 1, 0)


def test_drift_is_only_reported_until_the_policy_says_to_correct_it(sim, replica):
    sim.site.acl.remove(("/pool/tenantry/acme", "TenantryCCM", "tenantry-acme-ccm@pve"))
    sim.world.deployments.remove(("tenantry-acme", "ccm"))
    sim.run(300)
    role, deployment = replica.message("acme", "Drifted").splitlines()
    assert "lacks role TenantryCCM" in role
    assert "tenantry-acme/ccm in the management cluster is missing" in deployment
    assert (replica.states(), sim.take_calls()) == ({"acme": "NotReady"}, [])
    sim.settings["tenants"] = {"acme": {"drift": "correct"}}
    sim.push()
    sim.run(300)
    assert (replica.states(), replica.message("acme", "Drifted")) == ({"acme": "Ready"}, "")
    assert sim.take_calls() == ["refresh acme"]


@pytest.mark.parametrize(
    ("policy", "call", "drift"),
    [
        ("report", "preview acme", "a full refresh would update Firewall acme-cp-1"),
        ("correct", "refresh acme", ""),
    ],
)
def test_the_periodic_full_refresh_finds_what_the_bulk_read_cannot(sim, policy, call, drift):
    sim.settings["drift"] = policy
    sim.settings["intervals"]["refresh"] = "10m"
    replica = sim.start("acme")
    sim.take_calls()
    sim.world.hidden_drift["acme"] = "Firewall", "acme-cp-1"
    sim.run(280)
    assert sim.take_calls() == []
    sim.run(750)
    assert (set(sim.take_calls()), replica.message("acme", "Drifted")) == ({call}, drift)


def test_a_site_that_cannot_be_read_or_has_lost_a_tenant_starts_no_run(sim, replica):
    sim.site.error = "The site does not answer."
    sim.run(300)
    assert replica.message("acme", "Drifted") == replica.fleet()["sites"][0]["error"] == sim.site.error
    sim.site.error = ""
    sim.site.remove("acme")
    sim.run(1200)
    assert (replica.states(), sim.take_calls()) == ({"acme": "Missing"}, [])


def test_a_stopped_vm_is_started(sim, replica):
    sim.site.change_vm("acme-general-1", status="stopped")
    sim.run(300)
    assert (replica.states(), sim.take_calls()) == ({"acme": "Ready"}, ["start acme-general-1"])


def test_a_tenant_does_not_show_as_in_sync_while_its_stopped_vm_is_started(sim, replica):
    sim.site.acl.remove(("/pool/tenantry/acme", "TenantryCCM", "tenantry-acme-ccm@pve"))
    sim.site.change_vm("acme-general-1", status="stopped")
    sim.sweep()
    assert sim.take_calls() == ["start acme-general-1"]
    assert "lacks role TenantryCCM" in replica.message("acme", "Drifted")


@pytest.mark.parametrize(("is_mended", "state"), [(True, "Ready"), (False, "Drifted")])
def test_a_run_reports_only_the_drift_that_it_leaves(sim, replica, is_mended, state):
    grant = ("/pool/tenantry/acme", "TenantryCCM", "tenantry-acme-ccm@pve")
    sim.site.acl.remove(grant)
    sim.world.blocked.add("acme")
    replica.controller.on_request("acme")
    sim.run(1)
    if is_mended:
        sim.site.acl.add(grant)
    sim.world.blocked.clear()
    sim.run(1)
    assert (replica.states(), sim.take_calls()) == ({"acme": state}, ["up acme"])


def test_a_deleted_worker_is_replaced_at_once(sim, replica):
    sim.site.delete_vm("acme-general-1")
    sim.sweep()
    assert (replica.states(), sim.take_calls()) == ({"acme": "Ready"}, ["remake acme"])


def test_a_member_that_hangs_is_replaced_after_replace_after_and_its_successor_is_not(sim, replica):
    sim.world.hung_nodes.add("acme-cp-2")
    sim.run(15 * 60)
    assert (replica.states(), sim.take_calls()) == ({"acme": "NotReady"}, [])
    sim.run(2 * 61)
    assert (replica.states(), sim.take_calls()) == (
        {"acme": "Ready"},
        ["remove acme-cp-2 of acme", "remake acme"],
    )
    sim.world.hung_nodes.add("acme-cp-2")
    sim.run(20 * 60)
    assert "replaced a short while ago" in replica.message("acme", "Healing")
    assert sim.take_calls() == []


def test_healing_holds_back_while_the_nodes_host_is_down_and_then_gives_it_its_full_time(sim, replica):
    sim.site.offline_hosts.add(sim.site.vm("acme-cp-2").host)
    sim.run(20 * 60)
    assert "its host does not answer" in replica.message("acme", "Healing")
    sim.site.offline_hosts.clear()
    sim.world.hung_nodes.add("acme-cp-2")
    sim.run(10 * 60)
    sim.world.hung_nodes.clear()
    sim.sweep()
    assert [each["type"] for each in replica.tenant("acme")["conditions"]] == ["Synced", "Ready", "Drifted"]
    assert (replica.states(), sim.take_calls()) == ({"acme": "Ready"}, [])


def test_nothing_is_healed_where_the_policy_says_so(sim, replica):
    sim.settings["heal"] = False
    sim.push()
    sim.site.change_vm("acme-cp-1", status="stopped")
    sim.site.delete_vm("acme-general-1")
    sim.run(20 * 60)
    assert (replica.states(), sim.take_calls()) == ({"acme": "NotReady"}, [])


def test_a_backup_is_taken_when_it_is_due_and_one_that_fails_does_not_fail_the_tenant(sim):
    sim.fleet["backups"] = {"folder": "backups", "every": "10m"}
    sim.settings["intervals"]["retry"] = "3m"
    replica = sim.start("acme")
    sim.run(9 * 60)
    assert sim.take_calls() == ["up acme", "scheduled backup acme"]
    first = replica.tenant("acme")["backedUpAt"]
    sim.world.errors["acme"] = TemporaryError("etcd is not healthy.")
    sim.run(4 * 60)
    assert replica.outcomes("acme") == ["succeeded", "succeeded", "failed"]
    assert (replica.states(), replica.tenant("acme")["backedUpAt"]) == ({"acme": "Ready"}, first)
    sim.world.errors.clear()
    sim.run(4 * 60)
    assert replica.tenant("acme")["backedUpAt"] > first


def test_the_page_shows_a_node_behind_nat_by_both_of_its_addresses(sim, monkeypatch):
    monkeypatch.setattr(
        "tests.support.fake_site.ExpectedNode",
        lambda name, address, *rest: ExpectedNode(name, str(Route(address, "10.0.1.5")), *rest),
    )
    view = sim.start("acme").tenant("acme")
    (node,) = view["machines"]
    assert (node["private_address"], node["address"]) == ("10.0.1.5", "127.64.1.3")
    assert "<code>10.0.1.5</code> via <code>127.64.1.3</code>" in pages.tenant(view, sim.clock.now())


def test_the_sweeps_of_all_sites_share_one_reading_of_the_records(sim, monkeypatch):
    sim.settings["namespace"], sim.fleet["sites"]["dc2"] = "tenantry", SITES["dc2"]
    namespace, readings = sim.start("acme").namespace, []
    sim.sweep()
    monkeypatch.setattr(namespace, "records", lambda: readings.append(1) or sim.shared_records.items())
    sim.run(180)
    assert len(readings) == 3


def test_what_is_written_while_the_records_are_read_is_not_lost_from_view(sim, monkeypatch):
    sim.settings["namespace"] = "tenantry"
    replica = sim.start("acme", "globex")
    records = replica.controller.assessor.stores.records

    def read_slowly():
        texts = dict(sim.shared_records)
        records.put(records.cached["acme"].with_fields(tags={"written": "meanwhile"}))
        records.delete("globex")
        return texts.items()

    monkeypatch.setattr(replica.namespace, "records", read_slowly)
    assert {name: each.tags for name, each in records.load().items()} == {"acme": {"written": "meanwhile"}}
