"""The life of one small tenant on Proxmox: up, no-change preview, scale, kill and resume, destroy."""

import json
from pathlib import Path

import pytest

from tests.support.chaos import Victim
from tests.support.site import run, taint_keys

PROVISIONER = "tenantry@pve!provisioner"


@pytest.mark.minutes(2)
def test_a_tenant_is_made_scaled_resumed_after_a_kill_and_destroyed(site):
    acme = Victim(site, 1, "acme")
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    acme.tenantry("up")
    only_the_provisioner_wrote_and_it_was_never_refused(site)
    the_ccm_initialised_every_node(site)
    resources_keep_the_names_that_users_have_in_their_state(site)
    a_claim_becomes_a_disk_of_the_vm(site)
    with site.no_writes():
        assert site.changes("preview", "--refresh") == []

    a_killed_scale_out_is_resumed(site, acme)
    scaling_in_removes_the_vm_and_its_node(site, acme)

    assert "vm-101999-pvc-" in acme.tenantry("destroy", "--yes").stdout
    acme.assert_gone()


def only_the_provisioner_wrote_and_it_was_never_refused(site):
    requests = site.requests()
    assert {each["principal"] for each in requests if each["method"] != "GET"} == {PROVISIONER}
    assert [r for r in requests if r["principal"] == PROVISIONER and r["status"] in (400, 403)] == []


def the_ccm_initialised_every_node(site):
    vms, nodes = site.vms("acme"), site.cluster("acme").nodes()
    assert nodes.keys() == vms.keys() == {"acme-cp-1", "acme-general-1"}
    for name, node in nodes.items():
        assert node["spec"]["providerID"] == f"proxmox://dc1/{vms[name]['vmid']}"
        assert node["metadata"]["labels"]["topology.kubernetes.io/zone"] == vms[name]["node"]
        assert "alpha.kubernetes.io/provided-node-ip" in node["metadata"]["annotations"]
        assert "node.cloudprovider.kubernetes.io/uninitialized" not in taint_keys(node)
    read = {each["path"] for each in site.requests() if each["principal"] == "tenantry-acme-ccm@pve!g0"}
    assert {f"{vm['path']}/config" for vm in vms.values()} <= read
    kubeconfig = f"--kubeconfig={site.management.kubeconfig}"
    releases = run("helm", "list", "--namespace=tenantry-acme", "--short", kubeconfig, env=site.env)
    assert releases.stdout.split() == ["ccm", "csi-controller"]


def resources_keep_the_names_that_users_have_in_their_state(site):
    urns = sorted(each["urn"] for each in json.loads(site.exported_state("acme"))["deployment"]["resources"])
    assert urns == Path(__file__).with_name("urns.txt").read_text().split()


def a_claim_becomes_a_disk_of_the_vm(site):
    volume = site.cluster("acme").run_pod_with_volume("data", "acme-general-1")
    disk = f"tenantry-acme:101999/vm-101999-{volume['metadata']['name']}.raw"
    assert site.vms("acme")["acme-general-1"]["scsi1"].startswith(disk)


def a_killed_scale_out_is_resumed(site, acme):
    site.write_tenant("acme", id=1, pools={"general": {"count": 2}})
    with acme.keeping_its_ca():
        acme.kill("update", "created VM acme-general-2", with_its_watcher=True)
        assert "lifting the lock of a run that is dead" in acme.tenantry("up").stderr
    acme.assert_whole(["cp-1", "general-1", "general-2"])


def scaling_in_removes_the_vm_and_its_node(site, acme):
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    acme.tenantry("up")
    assert site.vms("acme").keys() == site.cluster("acme").nodes().keys() == {"acme-cp-1", "acme-general-1"}
