"""A site that refuses, lies or breaks. Each run fails by naming the cause, and the next one finishes."""

import json

import pytest

from tests.support.site import eventually, failed, run, started


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("faults")) as site:
        site.write_tenant("acme", id=1, pools={"general": {"count": 2}})
        yield site


def failure(site, *options):
    return site.tenantry("up", "acme", *options, expect=1).stderr


@pytest.mark.parametrize("vmid", [101010, 101999])
def test_a_strangers_vm_on_one_of_the_tenants_ids_is_never_touched(site, vmid):
    site.admin("POST", "/nodes/pve2/qemu", vmid=vmid, name="stranger")
    with site.no_writes():
        assert f"VMID {vmid} " in failure(site)
    site.admin("DELETE", f"/nodes/pve2/qemu/{vmid}")


def test_a_patch_that_talos_refuses_stops_the_run_before_any_write(site):
    site.write_tenant("typo", id=2, patches=[{"machine": {"sysctl": {}}}])
    with site.no_writes():
        assert "unknown keys found" in site.tenantry("up", "typo", expect=2).stderr


def test_an_untrusted_certificate_stops_the_run(site):
    with site.editing() as fleet:
        ca = fleet["sites"]["dc1"].pop("caFile")
    output = site.tenantry("up", "acme", env={"SSL_CERT_FILE": ""}, expect=1).stderr
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["caFile"] = ca
    assert "is not trusted" in output
    assert "caFile" in output


@pytest.mark.parametrize(
    ("request_line", "named"),
    [
        ("POST /storage$", "storage tenantry-acme"),
        ("POST /pools", "pool tenantry/acme"),
        ("POST /access/users$", "user tenantry-acme-"),
        ("POST /access/users/.*/token", "token tenantry-acme-"),
    ],
)
def test_an_object_that_the_site_accepts_but_does_not_show_is_named(site, request_line, named):
    with site.fault(request=request_line, effect="ignore"), site.fault(request="download-url", delay=3):
        assert f"Proxmox accepted {named}" in failure(site)


def test_an_image_that_a_killed_run_left_is_downloaded_again(site):
    (asked, *_) = (each for each in site.requests() if each["path"].endswith("download-url"))
    site.admin("POST", asked["path"], **asked["parameters"])
    with site.fault(request="POST .*/qemu$"):
        assert f"created Image talos-on-{asked['parameters']['node']}" in failure(site)


@pytest.mark.parametrize(
    ("request_line", "said", "named"),
    [
        ("POST .*/qemu$", "", "VM.Allocate on /pool/tenantry/acme"),
        (
            "POST .*/qemu$",
            " (/storage/local-lvm, Datastore.AllocateSpace)",
            "Datastore.AllocateSpace on /storage/local-lvm",
        ),
    ],
)
def test_a_403_in_the_middle_of_a_run_is_named_and_not_retried(site, request_line, said, named):
    before = len(site.requests())
    with site.fault(request=request_line, status=403, message=f"Permission check failed{said}"):
        assert f"for want of {named}." in failure(site)
    refused = [each["parameters"]["vmid"] for each in site.requests()[before:] if each["status"] == 403]
    assert 0 < len(refused) == len(set(refused))


def test_a_failed_task_fails_the_run(site):
    with site.fault(task="qmcreate", message="no space left on device"):
        assert "no space left on device" in failure(site)


def test_the_ccm_does_not_start_while_its_token_cannot_see_every_vm(site):
    hidden = {"path": "/vms/101011", "roles": "NoAccess", "users": "tenantry-acme-ccm@pve"}
    site.admin("PUT", "/access/acl", **hidden)
    output, diagnosis = failure(site), failed(site.findings("doctor", "acme", expect=1))
    site.admin("PUT", "/access/acl", **hidden, delete=1)
    assert (
        "acme-general-2 stays tainted: the CCM's token lacks VM.Audit on /vms/101011"
        in diagnosis["node-tainted"]
    )
    assert "The CCM was not started" in output
    assert "VM 101011 (acme-general-2)" in output
    assert "ccm" not in site.management.kubectl("get", "deployments", "-n", "tenantry-acme").stdout


def test_the_gate_names_tainted_nodes_when_the_ccm_cannot_reach_proxmox(site):
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["controllers"] = {"proxmoxNetworks": ["127.0.0.9/32"]}
    output = failure(site, "--timeout", "8s")
    diagnosis = failed(site.findings("doctor", "acme", expect=1))
    assert "acme-cp-1 stays tainted: the pod of ccm cannot reach Proxmox" in diagnosis["node-tainted"]
    with site.editing() as fleet:
        del fleet["sites"]["dc1"]["controllers"]
    assert output.count("was not ready within 8 s") == 1
    for node in ("acme-cp-1", "acme-general-1", "acme-general-2"):
        assert (
            f"Node {node} still has the uninitialized taint: the CCM is not running, cannot reach" in output
        )
    assert "NotReady" in site.tenantry("status", "acme", expect=1).stdout


def test_the_next_run_finishes(site):
    site.tenantry("up", "acme")
    assert site.changes("preview", "acme", "--refresh") == []


def test_the_gate_runs_when_nothing_has_changed_and_names_a_crash_looping_pod(site):
    flag = '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--no-such-flag"}]'
    site.management.kubectl("patch", "deployment/ccm", "-n", "tenantry-acme", "--type=json", "-p", flag)
    eventually(
        lambda: "CrashLoopBackOff" in site.management.kubectl("get", "pods", "-n", "tenantry-acme").stdout
    )
    output = failure(site, "--timeout", "3s")
    site.management.kubectl("rollout", "undo", "deployment/ccm", "-n", "tenantry-acme")
    assert "Pod tenantry-acme/ccm-" in output
    assert "unknown flag: --no-such-flag" in output


def test_a_deleted_controller_is_named_and_the_documented_remedy_works(site):
    site.management.kubectl("delete", "deployment/csi-controller", "-n", "tenantry-acme")
    assert (
        "csi-controller in the management cluster is missing"
        in site.tenantry("status", "acme", expect=1).stdout
    )
    run(
        "helm",
        "uninstall",
        "csi-controller",
        "-n",
        "tenantry-acme",
        "--kubeconfig",
        site.management.kubeconfig,
        env=site.env,
    )
    assert site.changes("up", "acme", "--refresh") == ["create Release csi-controller"]


def test_an_acl_that_the_site_lost_is_named_and_comes_back_with_refresh(site):
    site.admin(
        "PUT",
        "/access/acl",
        path="/pool/tenantry/acme",
        roles="TenantryCSI",
        users="tenantry-acme-csi@pve",
        delete=1,
    )
    assert "role TenantryCSI on /pool/tenantry/acme for tenantry-acme-csi@pve" in failure(site)
    diagnosis = failed(site.findings("doctor", "acme", expect=1))
    assert (
        "csi@pve!g0 lacks VM.Audit, VM.Config.Disk on /pool/tenantry/acme" in diagnosis["privilege-missing"]
    )
    assert site.changes("up", "acme", "--refresh") == ["create ACL TenantryCSI-user"]


def test_a_vm_that_left_the_pool_is_neither_forgotten_nor_remade(site):
    site.admin("PUT", "/pools", poolid="tenantry/acme", vms=101011, delete=1)
    with site.no_writes():
        assert "put it back in pool tenantry/acme" in failure(site, "--refresh")
        assert "put it back" in site.tenantry("destroy", "acme", "--yes", expect=1).stderr
    state = run("pulumi", "stack", "export", "--stack", "organization/tenantry/acme", env=site.env).stdout
    assert "101011" in [each.get("id") for each in json.loads(state)["deployment"]["resources"]]
    site.admin("PUT", "/pools", poolid="tenantry/acme", vms=101011)
    before = site.vms("acme")
    site.tenantry("up", "acme")
    assert site.vms("acme") == before
    assert site.changes("preview", "acme", "--refresh") == []


def test_a_copied_id_stops_the_newcomer_and_not_the_live_tenant(site):
    site.write_tenant("copy", id=1)
    with site.no_writes():
        done = site.tenantry("up", "acme", "copy", expect=2)
    (site.fleet / "tenants/copy.yaml").unlink()
    assert "acme: ready" in done.stdout
    assert "copy: failed" in done.stdout


def test_a_tenant_cannot_move_to_another_site(site, tmp_path):
    before = (site.fleet / "fleet.yaml").read_text()
    with started(tmp_path, "--no-management") as other, site.no_writes(), other.no_writes():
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
    site.write_tenant("acme", id=1, pools={"general": {"count": 2}})
    assert all("was made on site dc1" in output for output in outputs)


def test_a_predecessors_volumes_on_a_host_that_was_down_stay_out_of_reach(site):
    site.admin("POST", "/storage", storage="old", type="dir", path="/srv/tenants/heir", content="images")
    site.admin(
        "POST", "/nodes/pve3/storage/old/content", vmid=9999, filename="vm-9999-pvc-old.raw", size="1G"
    )
    site.admin("DELETE", "/storage/old")
    site.write_tenant("heir", id=4)
    with site.fault(host="pve3"), site.fault(request="download-url"):
        assert "It stays off on pve3" in site.tenantry("up", "heir", expect=1).stderr
    site.write_tenant("heir", id=4, controlPlane={"count": 3})
    assert "vm-9999-pvc-old" in site.tenantry("up", "heir", expect=1).stderr
    assert site.admin("GET", "/storage/tenantry-heir")["nodes"] == "pve1,pve2"
    site.tenantry("destroy", "heir", "--yes")


def test_an_edited_ledger_stops_the_run(site):
    ledger = site.admin("GET", "/pools", poolid="tenantry/acme")[0]["comment"]
    site.admin("PUT", "/pools", poolid="tenantry/acme", comment="Acme's VMs")
    with site.no_writes():
        assert "is not acme's ledger" in failure(site)
        assert "is not acme's ledger" in site.tenantry("destroy", "acme", "--yes", expect=1).stderr
    site.sandbox.as_root(f"pveum pool modify tenantry/acme --comment '{ledger}'")


def test_a_stopped_vm_is_named_at_once_and_started_by_a_refresh(site):
    site.admin("POST", f"{site.vms('acme')['acme-general-1']['path']}/status/stop")
    output = failure(site, "--timeout", "1s")
    assert "VM 101010 (acme-general-1) is stopped" in output
    assert "unhandled" not in output
    assert "VM 101010 is stopped" in failed(site.findings("doctor", "acme", expect=1))["vm-stopped"]
    assert site.changes("up", "acme", "--refresh") == ["update VM acme-general-1"]


def test_a_host_that_is_down_causes_no_change(site):
    with site.fault(host=site.vms("acme")["acme-general-2"]["node"]), site.no_writes():
        assert site.changes("preview", "acme") == []


def test_nodes_that_never_come_up_fail_together_and_block_no_other_tenant(site):
    absent = [site.address(3, slot) for slot in (200, 201)]
    site.write_tenant("metal", id=3, ccm=False, pools={"rack": {"addresses": absent}})
    done = site.tenantry("up", "metal", "acme", "--timeout", "40s", expect=1)
    assert done.stderr.count("These nodes did not come up") == 1
    assert all(f"does not answer on {address}:50000" in done.stderr for address in absent)
    assert "acme: ready" in done.stdout
    # The run gave up without waiting for the API, and only the API knows that a Node never joined.
    metal = site.cluster("metal")
    eventually(lambda: metal.kubectl("get", "nodes", expect=None).returncode == 0)
    diagnosis = failed(site.findings("doctor", "metal", expect=1))
    assert diagnosis["node-unreachable"].count("has not joined: it does not answer") == 2


def test_a_repeated_bootstrap_is_safe(site):
    before = site.cluster("metal").get("namespace", "kube-system")
    for slot in (200, 201):
        site.sandbox.add_machine(site.address(3, slot))
    site.tenantry("up", "metal")
    assert site.cluster("metal").get("namespace", "kube-system") == before


def test_destroy_copes_with_a_vm_that_is_gone_and_with_lost_replies(site):
    vm = site.vms("acme")["acme-general-1"]
    site.admin("POST", f"{vm['path']}/status/stop")
    site.admin("DELETE", vm["path"])
    with site.fault(request="DELETE /(pools|storage|access)", effect="lose-reply", times=3):
        site.tenantry("destroy", "acme", "metal", "typo", "--yes")
    assert site.admin("GET", "/cluster/resources", type="vm") == []
    assert site.admin("GET", "/pools") == [{"poolid": "tenantry"}]
