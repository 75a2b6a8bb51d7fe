"""The chart's alerts and the controller's metrics, judged by the real promtool."""

import re
from contextlib import ExitStack
from datetime import timedelta
from functools import cache
from pathlib import Path

import pytest

from tenantry.automation.reconcile.observations import Observer
from tenantry.clients.waiting import TemporaryError
from tests.support.controller import serving
from tests.support.prometheus import ALERTS, Prometheus, alert_names, find_promtool
from tests.support.simulation import SITES, simulating
from tests.support.site import run
from tests.support.windowed_runner import use_windows


@pytest.fixture(scope="session")
def promtool():
    """Is set up before any simulation, which has a tool cache of its own."""
    return find_promtool()


@pytest.fixture
def sim(tmp_path):
    with simulating(tmp_path) as simulation:
        simulation.settings |= {"intervals": {}, "heal": False, "namespace": "tenantry"}
        yield simulation


@pytest.fixture
def api_of(server_thread):
    with ExitStack() as servers:
        yield cache(lambda replica: servers.enter_context(serving(server_thread, replica.controller)))


@pytest.fixture
def prometheus(promtool, sim, api_of):
    return Prometheus(promtool, sim, lambda replica: api_of(replica).ask("/metrics").text)


def alert(name, severity="warning", **labels):
    pairs = {"alertname": name, "severity": severity, **labels}
    return "{" + ",".join(f'{label}="{value}"' for label, value in pairs.items()) + "}"


def fires_and_clears(prometheus, *alerts, after, mend):
    """Expects the alerts within two minutes of `after` minutes, and no longer once the cause is mended."""
    prometheus.watch(after - 2)
    prometheus.expect()
    prometheus.watch(4)
    prometheus.expect(*alerts)
    mend()
    prometheus.watch(2)
    prometheus.expect()
    prometheus.check()


def test_the_rules_are_valid_and_each_is_seen_to_fire_here(promtool):
    run(promtool, "check", "rules", "--lint-fatal", ALERTS)
    assert set(re.findall(r'alert\("(\w+)"', Path(__file__).read_text())) == alert_names()


def test_every_metric_passes_the_linter(promtool, sim, api_of):
    sim.fleet["backups"] = {"folder": "backups", "every": "1d"}
    sim.settings["windows"] = ["Tue 02:00-05:00 UTC"]
    use_windows(sim)
    api = api_of(sim.start("acme"))
    sim.tenants["acme"] |= {"talos": "1.12.7", "tags": {"owner": 'a "b" \\'}}
    sim.push()
    api.webhook()
    sim.sweep()
    metrics = api.ask("/metrics").text
    run(promtool, "check", "metrics", given=metrics)
    assert set(re.findall(r"(?m)^# TYPE (\w+)", metrics)) == set(re.findall(r"(?m)^\w+", metrics))


def test_no_controller_runs(sim, prometheus):
    replica = sim.start("acme")
    prometheus.watch(1)
    replica.kill()
    fires_and_clears(prometheus, alert("TenantryDown", "critical"), after=11, mend=sim.start)


def test_no_replica_can_renew_the_lease(sim, prometheus):
    namespace = sim.start("acme").namespace
    namespace.is_reachable = False
    unattended = alert("TenantrySiteUnattended", "critical", site="dc1")
    fires_and_clears(prometheus, unattended, after=6, mend=lambda: setattr(namespace, "is_reachable", True))


def test_the_site_does_not_answer(sim, prometheus):
    sim.start("acme")
    sim.site.error = "no answer"
    unreadable = alert("TenantrySiteUnreadable", site="dc1")
    fires_and_clears(prometheus, unreadable, after=16, mend=lambda: setattr(sim.site, "error", ""))


def test_one_tenants_project_cannot_be_read(sim, prometheus, hetzner):
    site = {"kind": "hetzner", "endpoint": hetzner.endpoint, "locations": ["fsn1"]}
    sim.fleet["sites"] = {"dc1": site | {"token": {"file": f"{hetzner.fleet}/tokens/{{tenant}}"}}}
    sim.world.tenant_inventory, sim.settings["paused"] = Observer().tenant_inventory, True
    hetzner.project("acme")
    sim.start("acme", "globex")
    unreadable = alert("TenantProjectUnreadable", tenant="globex")
    fires_and_clears(prometheus, unreadable, after=16, mend=lambda: hetzner.project("globex"))


def test_git_does_not_answer(sim, prometheus):
    sim.start("acme")
    sim.repository.error = "no answer"
    unreachable = alert("TenantryGitUnreachable")
    fires_and_clears(prometheus, unreachable, after=21, mend=lambda: setattr(sim.repository, "error", ""))


def test_an_image_that_reports_no_intervals_is_held_to_the_default_ones(promtool, sim, api_of):
    def scrape(replica):
        return re.sub(r"(?m)^.*_interval_seconds.*\n", "", api_of(replica).ask("/metrics").text)

    prometheus = Prometheus(promtool, sim, scrape)
    sim.start("acme")
    sim.site.error = sim.repository.error = "no answer"
    prometheus.watch(14)
    prometheus.expect()
    prometheus.watch(9)
    prometheus.expect(alert("TenantrySiteUnreadable", site="dc1"), alert("TenantryGitUnreachable"))
    prometheus.check()


def test_the_fleet_file_is_broken(sim, prometheus):
    sim.start("acme")
    sim.fleet["stat"] = 1
    sim.push()
    invalid = alert("TenantryFleetInvalid")
    fires_and_clears(prometheus, invalid, after=6, mend=lambda: (sim.fleet.pop("stat"), sim.push()))


def test_a_node_hangs(sim, prometheus):
    sim.start("acme", "globex")
    sim.world.hung_nodes.add("acme-cp-1")
    not_ready = alert("TenantNotReady", "critical", tenant="acme")
    fires_and_clears(prometheus, not_ready, after=16, mend=sim.world.hung_nodes.clear)


def test_a_tenants_runs_keep_failing_and_anothers_file_is_broken(sim, prometheus):
    sim.world.errors["acme"] = TemporaryError("no answer")
    sim.write_tenant("broken", id=9, count=1)
    sim.start("acme", "globex")

    def mend():
        sim.world.errors.clear()
        sim.write_tenant("acme", id=2, pools={"general": {}})
        sim.write_tenant("broken", id=9)
        sim.push()

    alerts = [alert("TenantNotApplied", tenant=name) for name in ("acme", "broken")]
    fires_and_clears(prometheus, *alerts, after=31, mend=mend)


def test_a_vm_is_resized_by_hand(sim, prometheus):
    sim.start("acme", "globex")
    cpus = sim.site.vm("acme-cp-1").cpus
    sim.site.change_vm("acme-cp-1", cpus=cpus + 1)
    drifted = alert("TenantDrifted", tenant="acme")
    fires_and_clears(prometheus, drifted, after=61, mend=lambda: sim.site.change_vm("acme-cp-1", cpus=cpus))


def test_a_tenants_file_is_removed(sim, prometheus):
    sim.start("acme", "globex")
    del sim.tenants["acme"]
    sim.push()

    def destroy():
        sim.settings["destroy"] = ["acme"]
        sim.push()

    fires_and_clears(prometheus, alert("TenantOrphaned", tenant="acme"), after=61, mend=destroy)


def test_a_paused_tenants_certificate_runs_out(sim, prometheus):
    sim.start("acme", "globex")
    sim.settings["tenants"] = {"acme": {"paused": True}}
    sim.push()
    sim.clock.advance(timedelta(days=336).total_seconds())
    expiring = alert("TenantCertificateExpiring", tenant="acme")
    fires_and_clears(prometheus, expiring, after=61, mend=lambda: (sim.settings.pop("tenants"), sim.push()))


def test_two_failed_backups_fire_and_a_later_single_one_does_not(sim, prometheus):
    def next_backup(*, fails):
        sim.world.errors = {"acme": TemporaryError("no answer")} if fails else {}
        prometheus.watch(30)

    sim.fleet["backups"] = {"folder": "backups", "every": "30m"}
    sim.start("acme")
    prometheus.watch(15)
    for fails in (True, True):
        prometheus.expect()
        next_backup(fails=fails)
    prometheus.expect(alert("TenantBackupFailing", site="dc1"))
    for fails in (False,) * 6 + (True,):
        next_backup(fails=fails)
    prometheus.expect()
    prometheus.check()


def test_a_failover_fires_nothing(sim, prometheus):
    holder, standby = sim.start("acme"), sim.start()
    prometheus.watch(7)
    prometheus.expect()
    holder.kill()
    prometheus.watch(12)
    assert standby.held == ["dc1"]
    prometheus.expect()
    prometheus.check()


def test_long_intervals_fire_nothing(sim, prometheus):
    sim.settings["intervals"] = {"git": "1h", "sweep": "30m"}
    sim.start("acme")
    prometheus.watch(25)
    prometheus.expect()
    prometheus.check()


def test_a_site_that_was_emptied_and_removed_fires_nothing(sim, prometheus):
    sim.fleet["sites"]["dc2"] = SITES["dc2"]
    sim.start("acme")
    del sim.fleet["sites"]["dc2"]
    sim.push()
    prometheus.watch(20)
    prometheus.expect()
    prometheus.check()
