"""One cluster through years of changes, on real etcd. What it held at the start must be there at the end.

The order of each procedure, and its failures and kills, are tested on fake nodes in tests/unit/provider.
"""

import json

import pytest

from tenantry.sites.proxmox.plan import ledger
from tests.support.site import manifest

pytestmark = pytest.mark.long


@pytest.mark.minutes(15)
def test_a_cluster_keeps_its_data_through_growth_upgrade_replacement_and_restore(site):
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["volumes"]["shared"] = True
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    site.tenantry("up")
    acme, ca = site.cluster("acme"), recorded_ca(site)
    acme.apply({**manifest("ConfigMap", "kept", None), "data": {"since": "the start"}})
    volume = acme.run_pod_with_volume("data", "acme-general-1")["metadata"]["name"]

    the_control_plane_grows_from_one_to_three(site)
    talos_and_kubernetes_are_upgraded_in_place(site, acme)
    the_upgrade_is_not_undone_and_a_dead_member_can_be_replaced(site, acme)
    the_control_plane_shrinks_to_one(site, acme)
    named_nodes_are_replaced_and_a_volume_is_detached_before_its_node_goes(site, acme, volume)
    the_controllers_work_on_after_a_rotation_and_never_hold_a_dead_token(site, acme)
    a_cluster_that_lost_its_control_plane_is_restored(site, acme)

    assert acme.get("configmap", "kept")["data"] == {"since": "the start"}
    assert recorded_ca(site) == ca


def recorded_ca(site):
    return ledger.decode(site.admin("GET", "/pools", poolid="tenantry/acme")[0]["comment"], "acme").ca


def edit(site, **fields):
    with site.editing("tenants/acme.yaml") as file:
        file |= fields


def etcd_member_count(site):
    return site.talosctl("acme", site.address(1, 3), "etcd", "members").stdout.count("acme-cp-")


def vm_generations(site):
    return {name: vm["vmgenid"] for name, vm in site.vms("acme").items()}


def the_control_plane_grows_from_one_to_three(site):
    edit(site, controlPlane={"count": 3})
    assert "* joins the control plane: acme-cp-2, acme-cp-3" in site.tenantry("preview").stdout
    site.tenantry("up")
    assert etcd_member_count(site) == 3


def talos_and_kubernetes_are_upgraded_in_place(site, acme):
    generations = vm_generations(site)
    edit(site, talos="1.13.2", kubernetes="1.35.1")
    preview = site.tenantry("preview").stdout
    assert "! rebooted one at a time, for Talos 1.13.2, from 1.12.6" in preview
    assert "Kubernetes goes from 1.34.3 to 1.35.1" in preview
    progress = site.tenantry("up").stderr
    assert progress.index("saved ") < progress.index("upgrading acme-") < progress.index("configuring acme-")

    assert vm_generations(site) == generations
    for node in acme.nodes().values():
        info = node["status"]["nodeInfo"]
        assert (info["osImage"], info["kubeletVersion"]) == ("Talos (v1.13.2)", "v1.35.1")
        assert not node["spec"].get("unschedulable")
    pods = acme.get("pods", "-n=kube-system", "-l=k8s-app=kube-apiserver")
    proxy = acme.get("daemonset", "kube-proxy", "-n=kube-system")["spec"]["template"]
    tags = [each["spec"]["containers"][0]["image"].partition(":")[2] for each in (*pods, proxy)]
    assert tags == ["v1.35.1"] * 4
    assert [name for name in site.volumes("local") if "1.12.6" in name] == []
    backups = json.loads(site.tenantry("backup", "--list", "--json").stdout)["backups"]
    assert [each["occasion"] for each in backups] == ["upgrade"]


def the_upgrade_is_not_undone_and_a_dead_member_can_be_replaced(site, acme):
    with site.fault(machine=site.address(1, 5)):
        edit(site, kubernetes="1.34.3")
        with site.no_writes():
            assert "cannot go down from 1.35.1" in site.tenantry("up", expect=1).stderr
        edit(site, kubernetes="1.35.1", retired=["acme-cp-3"])
        site.tenantry("up")
    assert [name for name in acme.nodes() if "-cp-" in name] == ["acme-cp-1", "acme-cp-2", "acme-cp-4"]


def the_control_plane_shrinks_to_one(site, acme):
    edit(site, controlPlane={"count": 1})
    site.tenantry("up")
    assert acme.nodes().keys() == site.vms("acme").keys() == {"acme-cp-1", "acme-general-1"}
    assert etcd_member_count(site) == 1
    # The upgrade drained the pod away. With it back, its volume is attached when its node is replaced.
    acme.run_pod_with_volume("data", "acme-general-1")
    assert site.changes("preview", "--refresh") == []


def named_nodes_are_replaced_and_a_volume_is_detached_before_its_node_goes(site, acme, volume):
    before = len(site.requests())
    edit(site, retired=["acme-cp-1", "acme-general-1"])
    site.tenantry("up")
    assert acme.nodes().keys() == site.vms("acme").keys() == {"acme-cp-2", "acme-general-2"}
    writes = [
        each["path"].partition("/qemu/")[2] for each in site.requests()[before:] if each["method"] != "GET"
    ]
    assert writes.index("101010/unlink") < writes.index("101010/status/stop")
    assert acme.run_pod_with_volume("data", "acme-general-2")["metadata"]["name"] == volume


def the_controllers_work_on_after_a_rotation_and_never_hold_a_dead_token(site, acme):
    old, before = (
        [site.controller_token("acme", each) for each in ("ccm", "csi-controller")],
        len(site.requests()),
    )
    assert "acme: rotated" in site.tenantry("rotate", "acme").stdout
    assert [each for each in site.requests()[before:] if each["status"] == 401] == []
    assert [site.ask("GET", "/version", token).status_code for token in old] == [401, 401]
    assert site.findings("audit", expect=0) == []

    issued = site.admin("POST", "/access/users/tenantry@pve/token/next", privsep=0)
    site.admin("DELETE", "/access/users/tenantry@pve/token/provisioner")
    site.env["PROXMOX_VE_API_TOKEN"] = f"{issued['full-tokenid']}={issued['value']}"
    edit(site, pools={"general": {"count": 2}}, rotation="second")
    site.tenantry("up", "--refresh")
    assert site.controller_token("acme", "ccm").partition("=")[0].endswith("!g2")
    assert acme.nodes()["acme-general-3"]["spec"]["providerID"]
    acme.run_pod_with_volume("more", "acme-general-3")


def a_cluster_that_lost_its_control_plane_is_restored(site, acme):
    acme.kubectl("set", "image", "daemonset/kube-proxy", "-n=kube-system", "kube-proxy=older")
    site.tenantry("backup")
    acme.apply({**manifest("ConfigMap", "later", None), "data": {}})
    assert "is healthy, so nothing was changed" in site.tenantry("restore", "acme", "--yes", expect=1).stderr
    path = site.vms("acme")["acme-cp-2"]["path"]
    site.admin("POST", f"{path}/status/stop")
    site.admin("DELETE", path)
    assert "nothing was restored" in site.tenantry("restore", "acme", given="no\n", expect=2).stderr
    site.tenantry("restore", "acme", given="acme\n")
    assert {each["metadata"]["name"] for each in acme.get("configmaps")} == {"kept", "kube-root-ca.crt"}
    assert (
        acme.nodes()["acme-cp-2"]["status"]["nodeInfo"]["systemUUID"]
        in site.vms("acme")["acme-cp-2"]["smbios1"]
    )
    assert "kube-proxy:v1.35.1" in json.dumps(acme.get("daemonset", "kube-proxy", "-n=kube-system")["spec"])
    acme.run_pod_with_volume("after", "acme-general-2")
    assert site.changes("up") == site.changes("preview", "--refresh") == []
