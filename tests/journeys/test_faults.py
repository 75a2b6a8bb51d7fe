"""A site that refuses, lies or breaks under the real plugins. Each failed run names the cause."""

import json

import pytest

from tests.support.site import eventually, failed, run, started

pytestmark = pytest.mark.long

POOLS = {"general": {"count": 1}}


def failure(site, *options):
    return site.tenantry("up", "acme", *options, expect=1).stderr


@pytest.mark.minutes(3)
def test_a_first_run_that_fails_at_every_step_is_finished_by_a_later_one(site):
    site.write_tenant("acme", id=1, pools=POOLS)
    name_a_user_that_the_site_accepts_but_does_not_show(site)
    download_an_image_again_that_a_killed_run_left(site)
    name_a_403_and_do_not_retry_it(site)
    name_a_failed_task(site)
    hold_back_a_ccm_that_cannot_see_every_vm(site)
    name_the_tainted_nodes_of_a_ccm_that_cannot_reach_proxmox(site)
    site.tenantry("up", "acme")
    assert site.changes("preview", "acme", "--refresh") == []
    name_static_machines_that_do_not_answer(site)


def name_a_user_that_the_site_accepts_but_does_not_show(site):
    # The downloads start meanwhile and fail too, so that the state has no image afterwards.
    with (
        site.fault(request="POST /access/users$", effect="ignore", delay=5),
        site.fault(request="download-url", delay=5),
    ):
        assert "Proxmox accepted user tenantry-acme-" in failure(site)


def download_an_image_again_that_a_killed_run_left(site):
    (asked, *_) = (each for each in site.requests() if each["path"].endswith("download-url"))
    site.admin("POST", asked["path"], **asked["parameters"])
    with site.fault(request="POST .*/qemu$"):
        assert f"created Image talos-on-{asked['parameters']['node']}" in failure(site)


def name_a_403_and_do_not_retry_it(site):
    for detail, named in [
        ("", "VM.Allocate on /pool/tenantry/acme"),
        (" (/storage/local-lvm, Datastore.AllocateSpace)", "Datastore.AllocateSpace on /storage/local-lvm"),
    ]:
        before = len(site.requests())
        with site.fault(request="POST .*/qemu$", status=403, message=f"Permission check failed{detail}"):
            assert f"for want of {named}." in failure(site)
        refused = [each["parameters"]["vmid"] for each in site.requests()[before:] if each["status"] == 403]
        assert 0 < len(refused) == len(set(refused))


def name_a_failed_task(site):
    with site.fault(task="qmcreate", message="no space left on device"):
        assert "no space left on device" in failure(site)


def hold_back_a_ccm_that_cannot_see_every_vm(site):
    hidden = {"path": "/vms/101010", "roles": "NoAccess", "users": "tenantry-acme-ccm@pve"}
    site.admin("PUT", "/access/acl", **hidden)
    output, diagnosis = failure(site), failed(site.findings("doctor", "acme", expect=1))
    site.admin("PUT", "/access/acl", **hidden, delete=1)
    tainted = diagnosis["node-tainted"]
    assert "acme-general-1 stays tainted: the CCM's token lacks VM.Audit on /vms/101010" in tainted
    assert "The CCM was not started" in output
    assert "VM 101010 (acme-general-1)" in output
    assert "ccm" not in site.management.kubectl("get", "deployments", "-n", "tenantry-acme").stdout


def name_the_tainted_nodes_of_a_ccm_that_cannot_reach_proxmox(site):
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["controllers"] = {"proxmoxNetworks": ["127.0.0.9/32"]}
    output = failure(site, "--timeout", "8s")
    cause = "acme-cp-1 stays tainted: the pod of ccm cannot reach Proxmox"
    eventually(lambda: cause in failed(site.findings("doctor", "acme", expect=1))["node-tainted"])
    with site.editing() as fleet:
        del fleet["sites"]["dc1"]["controllers"]
    assert output.count("was not ready within 8 s") == 1
    for node in ("acme-cp-1", "acme-general-1"):
        assert (
            f"Node {node} still has the uninitialized taint: the CCM is not running, cannot reach" in output
        )
    assert "NotReady" in site.tenantry("status", "acme", expect=1).stdout


def name_static_machines_that_do_not_answer(site):
    absent = [site.address(1, slot) for slot in (200, 201)]
    site.write_tenant("acme", id=1, pools={**POOLS, "rack": {"addresses": absent}})
    output = failure(site, "--timeout", "1s")
    assert all(f"does not answer on {address}:50000" in output for address in absent)
    diagnosis = failed(site.findings("doctor", "acme", expect=1))
    assert diagnosis["node-unreachable"].count("has not joined: it does not answer") == 2


@pytest.mark.minutes(4)
def test_what_breaks_under_a_live_tenant_is_named_and_mended(site, tmp_path):
    site.write_tenant("acme", id=1, pools=POOLS)
    site.tenantry("up", "acme")
    name_a_crash_looping_pod_although_nothing_has_changed(site)
    bring_back_a_deleted_controller_and_a_lost_acl(site)
    neither_forget_nor_remake_a_vm_that_left_the_pool(site)
    go_on_beside_a_newcomer_that_copied_the_id(site)
    refuse_to_move_to_another_site(site, tmp_path / "other")
    start_a_stopped_vm_by_a_refresh(site)
    with site.fault(host=site.vms("acme")["acme-general-1"]["node"]), site.no_writes():
        assert site.changes("preview", "acme") == []
    destroy_despite_a_vm_that_is_gone_and_lost_replies(site)


def name_a_crash_looping_pod_although_nothing_has_changed(site):
    flag = '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--no-such-flag"}]'
    site.management.kubectl("patch", "deployment/ccm", "-n", "tenantry-acme", "--type=json", "-p", flag)
    eventually(
        lambda: "CrashLoopBackOff" in site.management.kubectl("get", "pods", "-n", "tenantry-acme").stdout
    )
    output = failure(site, "--timeout", "3s")
    site.management.kubectl("rollout", "undo", "deployment/ccm", "-n", "tenantry-acme")
    assert "Pod tenantry-acme/ccm-" in output
    assert "unknown flag: --no-such-flag" in output


def bring_back_a_deleted_controller_and_a_lost_acl(site):
    site.management.kubectl("delete", "deployment/csi-controller", "-n", "tenantry-acme")
    status = site.tenantry("status", "acme", expect=1).stdout
    assert "csi-controller in the management cluster is missing" in status
    kubeconfig = f"--kubeconfig={site.management.kubeconfig}"
    run("helm", "uninstall", "csi-controller", "-n", "tenantry-acme", kubeconfig, env=site.env)
    assert site.changes("up", "acme", "--refresh") == ["create Release csi-controller"]

    entry = {"path": "/pool/tenantry/acme", "roles": "TenantryCSI", "users": "tenantry-acme-csi@pve"}
    site.admin("PUT", "/access/acl", **entry, delete=1)
    assert "role TenantryCSI on /pool/tenantry/acme for tenantry-acme-csi@pve" in failure(site)
    assert site.changes("up", "acme", "--refresh") == ["create ACL TenantryCSI-user"]


def neither_forget_nor_remake_a_vm_that_left_the_pool(site):
    site.admin("PUT", "/pools", poolid="tenantry/acme", vms=101010, delete=1)
    with site.no_writes():
        assert "put it back in pool tenantry/acme" in failure(site, "--refresh")
        assert "put it back" in site.tenantry("destroy", "acme", "--yes", expect=1).stderr
    resources = json.loads(site.exported_state("acme"))["deployment"]["resources"]
    assert "101010" in [each.get("id") for each in resources]
    site.admin("PUT", "/pools", poolid="tenantry/acme", vms=101010)
    before = site.vms("acme")
    site.tenantry("up", "acme")
    assert site.vms("acme") == before
    assert site.changes("preview", "acme", "--refresh") == []


def go_on_beside_a_newcomer_that_copied_the_id(site):
    site.write_tenant("copy", id=1)
    with site.no_writes():
        done = site.tenantry("up", "acme", "copy", expect=2)
    (site.fleet / "tenants/copy.yaml").unlink()
    assert "acme: ready" in done.stdout
    assert "copy: failed" in done.stdout


def refuse_to_move_to_another_site(site, folder):
    before = (site.fleet / "fleet.yaml").read_text()
    with started(folder, "--no-management") as other, site.no_writes(), other.no_writes():
        with site.editing() as fleet, other.editing() as others:
            files = {
                "token": {"file": str(other.sandbox.folder.provisioner_token)},
                "caFile": str(other.sandbox.folder.authority),
            }
            fleet["sites"]["dc1"]["token"] = {"file": str(site.sandbox.folder.provisioner_token)}
            fleet["sites"]["dc2"] = others["sites"]["dc1"] | files
        site.write_tenant("acme", id=9, site="dc2")
        outputs = [
            failure(site),
            failure(site, "--refresh"),
            site.tenantry("destroy", "acme", "--yes", expect=1).stderr,
            failed(site.findings("audit", "acme", expect=1))["cannot-change"],
        ]
        assert all(each["status"] != 401 for each in [*site.requests(), *other.requests()])
    (site.fleet / "fleet.yaml").write_text(before)
    site.write_tenant("acme", id=1, pools=POOLS)
    assert all("was made on site dc1" in output for output in outputs)


def start_a_stopped_vm_by_a_refresh(site):
    site.admin("POST", f"{site.vms('acme')['acme-general-1']['path']}/status/stop")
    output = failure(site, "--timeout", "1s")
    assert "VM 101010 (acme-general-1) is stopped" in output
    assert "unhandled" not in output
    assert "VM 101010 is stopped" in failed(site.findings("doctor", "acme", expect=1))["vm-stopped"]
    assert site.changes("up", "acme", "--refresh") == ["update VM acme-general-1"]


def destroy_despite_a_vm_that_is_gone_and_lost_replies(site):
    vm = site.vms("acme")["acme-general-1"]
    site.admin("POST", f"{vm['path']}/status/stop")
    site.admin("DELETE", vm["path"])
    with site.fault(request="DELETE /(pools|storage|access)", effect="lose-reply", times=3):
        site.tenantry("destroy", "acme", "--yes")
    assert site.admin("GET", "/cluster/resources", type="vm") == []
    assert site.admin("GET", "/pools") == [{"poolid": "tenantry"}]
