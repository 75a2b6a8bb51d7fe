"""Every feature on every kind of site, as far as it applies, with the fewest nodes and runs that show it.

Each kind's own faults are in its contract tests, and the order of each procedure is tested on fake nodes.
"""

import json
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.chaos import Victim
from tests.support.controller import running
from tests.support.forge import commit
from tests.support.kinds import KINDS
from tests.support.site import eventually, failed, manifest

pytestmark = pytest.mark.long

MEMBERS = ["acme-cp-1", "acme-cp-2", "acme-cp-3"]
WORKER = "acme-general-1"


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param](request.getfixturevalue(KINDS[request.param].fixture))


def assert_consists_of(kind, *nodes):
    """The Nodes, the machines and the voters of etcd are just these. A hosted member is a pod instead."""
    machines = {each for each in nodes if not (kind.is_hosted and each in MEMBERS)}
    assert kind.site.cluster("acme").nodes().keys() == machines
    assert not kind.makes_machines or kind.machines().keys() == machines
    if kind.is_hosted:
        etcd = kind.site.management.get("statefulset", "etcd", "--namespace=hosted-acme")
        assert etcd["status"]["readyReplicas"] == len(nodes) - len(machines)
        return
    table = kind.talosctl("acme-cp-1", "etcd", "members").stdout
    rows = table.splitlines()[1:]
    assert sorted(row.split()[2] for row in rows) == [each for each in nodes if each in MEMBERS]
    assert {row.split()[-1] for row in rows} == {"false"}


def assert_nothing_is_left_to_do(site):
    with site.no_writes():
        assert site.changes("preview", "--refresh") == []


def add_config_map(cluster, name):
    cluster.apply({**manifest("ConfigMap", name, None), "data": {}})


@pytest.mark.minutes(7)
def test_a_cluster_is_scaled_resized_and_upgraded(kind):
    if kind.is_hosted:  # its servers are real, and the sandbox has none that is newer than 1.34
        with kind.site.editing() as fleet:
            fleet["defaults"]["kubernetes"] = "1.33.4"
    kind.write(workers=0, csi=False)
    kind.site.tenantry("up")
    a_pull_request_is_previewed_without_a_write(kind)
    a_scale_out_that_is_killed_is_finished(kind)
    the_control_plane_shrinks_while_a_worker_is_resized(kind)
    talos_and_kubernetes_are_upgraded_in_place(kind)
    assert_nothing_is_left_to_do(kind.site)


def a_pull_request_is_previewed_without_a_write(kind):
    site = kind.site
    (site.root / ".gitignore").write_text("/*\n!/stacks\n")
    with kind.read_only(), site.no_writes():
        commit(site.root)
        kind.write(members=3, csi=False)
        shown = site.tenantry("preview", "--base=HEAD", "--check", expect=3).stdout
    assert kind.is_hosted or "joins the control plane: acme-cp-2, acme-cp-3" in shown
    assert f"joins as a worker: {WORKER}" in shown
    assert "0.0.0.0" not in shown
    assert re.findall(r"Release (\S+)", shown) == (["control-plane"] if kind.is_hosted else [])


def a_scale_out_that_is_killed_is_finished(kind):
    acme = Victim(kind.site, 1, "acme")
    acme.kill("update", "updating Rollout" if kind.is_hosted else "joining acme-cp-3", with_its_watcher=True)
    assert "lifting the lock of a run that is dead" in acme.tenantry("up").stderr
    acme.assert_nothing_runs()
    assert_consists_of(kind, *MEMBERS, WORKER)


def the_control_plane_shrinks_while_a_worker_is_resized(kind):
    before = kind.makes_machines and kind.machines()
    kind.write(csi=False, cpu=4 if kind.makes_machines else None)
    kind.site.tenantry("up")
    assert_consists_of(kind, "acme-cp-1", WORKER)
    if kind.makes_machines:
        assert kind.cpus(WORKER) == 4 and kind.machines().items() <= before.items()


def talos_and_kubernetes_are_upgraded_in_place(kind):
    site, before = kind.site, kind.makes_machines and kind.machines()
    kubernetes = "1.34.3" if kind.is_hosted else "1.35.1"
    with site.editing("tenants/acme.yaml") as file:
        file |= {"talos": "1.13.2", "kubernetes": kubernetes}
    site.tenantry("up")
    for node in site.cluster("acme").nodes().values():
        info = node["status"]["nodeInfo"]
        assert (info["osImage"], info["kubeletVersion"]) == ("Talos (v1.13.2)", f"v{kubernetes}")
        assert not node["spec"].get("unschedulable")
    assert not kind.makes_machines or kind.machines() == before
    backups = json.loads(site.tenantry("backup", "--list", "--json").stdout)["backups"]
    assert [each["occasion"] for each in backups] == ["upgrade"]


@pytest.mark.minutes(5)
def test_damage_is_found_and_a_lost_state_and_control_plane_come_back(kind):
    site = kind.site
    kind.write()
    site.tenantry("up")
    acme = site.cluster("acme")
    add_config_map(acme, "kept")
    site.tenantry("backup")
    a_lost_state_is_rebuilt(site)
    changes_by_hand_are_found_and_a_refresh_undoes_them(kind)
    add_config_map(acme, "later")
    a_backup_is_restored(kind)
    assert {each["metadata"]["name"] for each in acme.get("configmaps")} == {"kept", "kube-root-ca.crt"}
    assert_nothing_is_left_to_do(site)
    assert failed(site.findings("doctor", "acme")) == failed(site.findings("audit", "acme")) == {}


def a_lost_state_is_rebuilt(site):
    for path in (site.root / "run/state/.pulumi/stacks/tenantry").glob("acme.json*"):
        path.unlink()
    with site.no_writes():
        (result,) = json.loads(site.tenantry("recover", "acme", "--json").stdout)["tenants"]
    assert (result["state"], result["warnings"]) == ("lost", [])
    assert site.changes("preview") == []


def changes_by_hand_are_found_and_a_refresh_undoes_them(kind):
    def found_and_undone():
        with site.no_writes():
            drift = site.tenantry("drift", "--refresh", "--check", expect=3).stdout
        site.tenantry("up", "--refresh")
        return drift

    site, node = kind.site, WORKER if kind.is_hosted else "acme-cp-1"
    patch = json.dumps({"machine": {"nodeLabels": {"example.com/by": "hand"}}})
    kind.talosctl(node, "patch", "machineconfig", "--patch", patch)
    # Its only node is about to be switched off, and then cannot be asked for its config.
    found = found_and_undone() if kind.is_hosted else ""
    if kind.makes_machines:
        kind.power_off(WORKER)
        kind.open_firewall()
        assert WORKER in eventually(lambda: failed(site.findings("doctor", "acme")).get("vm-stopped"))
        assert kind.opened_firewall_code in failed(site.findings("audit", "acme", expect=1))
    found += found_and_undone()
    assert "Rollout" in found and (not kind.makes_machines or re.search(rf"{WORKER}\)? is stopped", found))
    assert "example.com/by" not in kind.talosctl(node, "get", "machineconfig", "-o=yaml").stdout


def a_backup_is_restored(kind):
    if kind.makes_machines and not kind.is_hosted:
        worker = kind.machines()[WORKER]
        kind.delete("acme-cp-1")
        kind.site.tenantry("restore", "acme", "--yes")
        assert kind.machines()[WORKER] == worker
    else:
        kind.site.tenantry("restore", "acme", "--yes", "--force")
    assert_consists_of(kind, "acme-cp-1", WORKER)


@pytest.mark.minutes(5)
def test_the_controller_reports_on_a_tenant_and_heals_it(kind):
    site, nodes = kind.site, healed_nodes(kind) if kind.makes_machines else MEMBERS[:1]
    with site.editing() as fleet:
        fleet["runner"] = {"intervals": {"git": "1s", "sweep": "3s"}}
    kind.write(csi=False, **{"workers": 3} if kind.is_hosted else {"members": len(nodes), "workers": 0})
    with running(site.root / "controller", site.env) as replica:
        replica.wait_until("acme", state="Ready")
        the_metrics_and_the_page_show_it(kind, replica, nodes)
        if kind.makes_machines:
            a_stopped_machine_is_started(kind, replica)
            a_member_that_hangs_is_replaced(kind, replica)
            a_deleted_member_is_replaced(kind, replica)
    assert_consists_of(kind, *nodes, *MEMBERS[:1] if kind.is_hosted else ())


def healed_nodes(kind):
    return [f"acme-general-{number}" for number in (1, 2, 3)] if kind.is_hosted else MEMBERS


def the_metrics_and_the_page_show_it(kind, replica, nodes):
    def samples(name):
        families = text_string_to_metric_families(replica.ask("/metrics").text)
        return [each.labels for family in families for each in family.samples if each.name == name]

    assert samples("tenantry_tenant_state") == [{"tenant": "acme", "site": "dc1", "state": "Ready"}]
    assert not kind.gauge or eventually(lambda: samples(kind.gauge))
    assert "acme" in replica.ask("/").text
    page = replica.ask("/tenants/acme").text
    assert all(node in page and kind.private_address(node) in page for node in nodes)


def await_run(replica, action, count=1):
    replica.wait_for("run-began", count, action=action)
    last = replica.wait_for("run-ended", len(replica.runs()))[-1]
    assert last["outcome"] == "succeeded", last


def await_successor(kind, replica, before, node, replacements):
    await_run(replica, "replace", replacements)
    replica.wait_until("acme", state="Ready")
    after = kind.machines()
    assert [name for name in healed_nodes(kind) if after[name] != before[name]] == [node]


def a_stopped_machine_is_started(kind, replica):
    before, node = kind.machines(), healed_nodes(kind)[2]
    kind.power_off(node)
    await_run(replica, "start")
    eventually(lambda: is_healthy(kind, node))
    replica.wait_until("acme", state="Ready")
    assert kind.machines() == before


def is_healthy(kind, node):
    services = kind.talosctl(node, "service", expect=None).stdout
    return any(
        {"kubelet" if kind.is_hosted else "etcd", "OK"} <= {*row.split()} for row in services.splitlines()
    )


def set_replace_after(site, replica, duration):
    versions, path = len(replica.events("fleet")), site.fleet / "fleet.yaml"
    # The controller follows this folder, and must not read the file half written.
    (draft := site.root / "draft.yaml").write_text(path.read_text())
    with site.editing(draft) as fleet:
        fleet["runner"]["replaceAfter"] = duration
    draft.replace(path)
    replica.wait_for("fleet", versions + 1)


def a_member_that_hangs_is_replaced(kind, replica):
    site, before, node = kind.site, kind.machines(), healed_nodes(kind)[1]

    def unready():
        return [each["name"] for each in replica.tenant("acme")["machines"] if not each["ready"]]

    with site.fault(machine=kind.address(node) if kind.is_hosted else kind.private_address(node)):
        eventually(lambda: unready() == [node])
        set_replace_after(site, replica, "1s")
        replica.wait_for("run-began", action="replace")
        set_replace_after(site, replica, "1h")
        replica.wait_for("note", message=f"deleting Node {node}")
    await_successor(kind, replica, before, node, 1)
    place = re.search(r"a post-mortem .* is in (\S+)", site.tenantry("status", "acme").stdout)[1]
    saved = Path(place).read_text()
    assert str(before[node]) in saved and "Not saved" not in saved.partition("== talosctl")[0]


def a_deleted_member_is_replaced(kind, replica):
    before, node = kind.machines(), healed_nodes(kind)[2]
    kind.delete(node)
    await_successor(kind, replica, before, node, 2)
