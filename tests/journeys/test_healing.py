"""The controller backs up real etcd and mends real nodes, with no commit."""

import re
from pathlib import Path

import pytest

from tenantry.sandbox.faults import Fault
from tests.support.controller import message_of, running
from tests.support.site import eventually, listens


@pytest.mark.long
@pytest.mark.minutes(7)
def test_the_controller_takes_a_backup_and_mends_failed_nodes(site):
    with site.editing() as fleet:
        fleet["runner"] = {"intervals": {"git": "1s", "sweep": "2s"}}
        fleet["backups"]["every"] = "1d"
    site.write_tenant("acme", id=1, ccm=False, controlPlane={"count": 3}, pools={"general": {"count": 1}})
    with running(site.root / "controller", site.env) as replica:
        replica.wait_until("acme", state="Ready")
        a_backup_is_taken(site, replica)
        a_stopped_vm_is_started(site, replica)
        healing_holds_back_while_a_host_is_down(site, replica)
        a_member_that_hangs_is_replaced_with_its_etcd_member(site, replica)
        a_deleted_worker_is_replaced(site, replica)
        a_removal_that_is_killed_is_finished_by_up(site, replica)


def set_replace_after(site, replica, duration):
    versions = len(replica.events("fleet"))
    path = site.fleet / "fleet.yaml"
    # The controller follows this folder, and must not read the file half written.
    (draft := site.root / "draft.yaml").write_text(path.read_text())
    with site.editing(draft) as fleet:
        fleet["runner"]["replaceAfter"] = duration
    draft.replace(path)
    replica.wait_for("fleet", versions + 1)


def unready_nodes(replica):
    return [each["name"] for each in replica.tenant("acme")["machines"] if not each["ready"]]


def a_backup_is_taken(site, replica):
    eventually(lambda: replica.tenant("acme")["backedUpAt"])
    assert "-scheduled.backup" in site.tenantry("backup", "--list").stdout


def a_stopped_vm_is_started(site, replica):
    site.admin("POST", f"{site.vms('acme')['acme-general-1']['path']}/status/stop")
    replica.wait_for("run-ended", 3)
    eventually(lambda: listens(site.address(1, 10), 50000))
    assert replica.runs() == ["apply acme", "backup acme", "start acme"]
    replica.wait_until("acme", state="Ready")


def healing_holds_back_while_a_host_is_down(site, replica):
    vms = site.vms("acme")
    host = next(vm["node"] for vm in vms.values() if vm["node"] != vms["acme-general-1"]["node"])
    on_it = [name for name, vm in vms.items() if vm["node"] == host]
    with site.fault(host=host), site.no_writes():
        eventually(lambda: unready_nodes(replica) == on_it)
        set_replace_after(site, replica, "1s")
        view = eventually(lambda: len((found := replica.tenant("acme"))["conditions"]) == 4 and found)
        set_replace_after(site, replica, "1h")
    assert "its host does not answer" in message_of(view, "Healing")
    replica.wait_until("acme", state="Ready")
    assert "replace acme" not in replica.runs()


def a_member_that_hangs_is_replaced_with_its_etcd_member(site, replica):
    before = site.vms("acme")
    with site.fault(machine=site.address(1, 4)):
        eventually(lambda: unready_nodes(replica) == ["acme-cp-2"])
        set_replace_after(site, replica, "1s")
        replica.wait_for("run-began", action="replace")
        set_replace_after(site, replica, "1h")
        replica.wait_for("step-began", 2, message="creating VM acme-cp-2")
    replica.wait_until("acme", state="Ready")
    after = site.vms("acme")
    assert [name for name in before if before[name]["smbios1"] != after[name]["smbios1"]] == ["acme-cp-2"]
    members = site.talosctl("acme", site.address(1, 3), "etcd", "members").stdout
    assert (members.count("acme-cp-"), members.count("false")) == (3, 3)
    place = re.search(r"a post-mortem .* is in (\S+)", site.tenantry("status", "acme").stdout)[1]
    saved = Path(place).read_text()
    assert before["acme-cp-2"]["smbios1"] in saved and '"conditions"' in saved and "qmstart" in saved
    assert "Not saved" not in saved.partition("== talosctl")[0]


def a_deleted_worker_is_replaced(site, replica):
    vm, replacements = site.vms("acme")["acme-general-1"], len(replica.events("run-began", action="replace"))
    # Or the controller might start it again between these two requests.
    with site.fault(request="POST .*/status/start", times=5):
        site.admin("POST", f"{vm['path']}/status/stop")
        site.admin("DELETE", vm["path"])
    replica.wait_for("run-began", replacements + 1, action="replace")
    replica.wait_until("acme", state="Ready")
    uuid = site.cluster("acme").nodes()["acme-general-1"]["status"]["nodeInfo"]["systemUUID"]
    assert uuid in site.vms("acme")["acme-general-1"]["smbios1"] and uuid not in vm["smbios1"]


def a_removal_that_is_killed_is_finished_by_up(site, replica):
    before = site.vms("acme")["acme-cp-3"]
    with site.fault(machine=site.address(1, 5)):
        eventually(lambda: unready_nodes(replica) == ["acme-cp-3"])
        set_replace_after(site, replica, "1s")
        # The member is out of etcd by then, and the VM's deletion is held up.
        site.sandbox.inject(Fault(request="DELETE .*/qemu/", status=503))
        replica.wait_for("note", message="deleting Node acme-cp-3")
        replica.kill()
    eventually(lambda: not replica.processes())
    assert site.vms("acme")["acme-cp-3"]["smbios1"] == before["smbios1"]
    assert "powering off acme-cp-3" in site.tenantry("up", "acme").stderr
    assert site.vms("acme")["acme-cp-3"]["smbios1"] != before["smbios1"]
    members = site.talosctl("acme", site.address(1, 3), "etcd", "members").stdout
    assert (members.count("acme-cp-"), members.count("false")) == (3, 3)
