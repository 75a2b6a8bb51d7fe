"""The controller mends failed nodes and takes backups, with no commit."""

import pytest

from tests.support.controller import message_of, running
from tests.support.site import eventually, listens, started


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("healing"), "--no-management") as site:
        with site.editing() as fleet:
            fleet["runner"] = {"replaceAfter": "40s", "intervals": {"sweep": "2s"}}
            fleet["backups"]["every"] = "1d"
        site.write_tenant("acme", id=1, controlPlane={"count": 3}, pools={"general": {"count": 1}})
        with running(site.root / "controller", site.env) as site.replica:
            site.replica.wait_until("acme", state="Ready")
            site.acme = site.cluster("acme")
            yield site


def actions(site):
    return [each["action"] for each in site.replica.events("run-began")]


def test_a_backup_is_taken_when_it_is_due(site):
    eventually(lambda: site.replica.tenant("acme")["backedUpAt"])
    assert "-scheduled.backup" in site.tenantry("backup", "--list").stdout
    assert "tenantry_tenant_backup_timestamp_seconds{" in site.replica.ask("/metrics").text


def test_a_stopped_vm_is_started(site):
    site.admin("POST", f"{site.vms('acme')['acme-general-1']['path']}/status/stop")
    site.replica.wait_for("run-ended", 3)
    eventually(lambda: listens(site.address(1, 10), 50000))
    assert actions(site) == ["apply", "backup", "start"]


def test_it_holds_back_while_the_nodes_host_is_down(site):
    vms = site.vms("acme")
    host = next(vm["node"] for vm in vms.values() if vm["node"] != vms["acme-general-1"]["node"])
    with site.fault(host=host), site.no_writes():
        view = eventually(lambda: len((found := site.replica.tenant("acme"))["conditions"]) == 4 and found)
    assert "its host does not answer" in message_of(view, "Healing")
    site.replica.wait_until("acme", state="Ready")
    assert "replace" not in actions(site)


def test_a_member_that_hangs_is_replaced_with_its_etcd_member(site):
    before = site.vms("acme")
    with site.fault(machine=site.address(1, 4)):
        site.replica.wait_for("step-began", 2, message="creating VM acme-cp-2")
    site.replica.wait_until("acme", state="Ready")
    after = site.vms("acme")
    assert [name for name in before if before[name]["smbios1"] != after[name]["smbios1"]] == ["acme-cp-2"]
    members = site.talosctl("acme", site.address(1, 3), "etcd", "members").stdout
    assert (members.count("acme-cp-"), members.count("false")) == (3, 3)


def test_a_deleted_worker_is_replaced(site):
    vm = site.vms("acme")["acme-general-1"]
    with site.fault(request="POST .*/status/start", times=5):
        site.admin("POST", f"{vm['path']}/status/stop")
        site.admin("DELETE", vm["path"])
    site.replica.wait_for("run-began", 2, action="replace")
    site.replica.wait_until("acme", state="Ready")
    uuid = site.acme.nodes()["acme-general-1"]["status"]["nodeInfo"]["systemUUID"]
    assert uuid in site.vms("acme")["acme-general-1"]["smbios1"] and uuid not in vm["smbios1"]
