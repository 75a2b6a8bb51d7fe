"""One cluster through years of changes. What it held at the start must be there at the end."""

import json
import threading
from contextlib import contextmanager

import pytest

from tests.support.site import OUTLASTS_A_START, eventually, listens, manifest, started

MEMBERS = (3, 4, 5)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("day-two")) as site:
        with site.editing() as fleet:
            fleet["sites"]["dc1"]["volumes"]["shared"] = True
        site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
        site.tenantry("up")
        site.acme = site.cluster("acme")
        site.acme.apply({**manifest("ConfigMap", "kept", None), "data": {"since": "the start"}})
        site.volume = site.acme.run_pod_with_volume("data", "acme-general-1")["metadata"]["name"]
        site.ca = ledger(site)["ca"]
        yield site


def ledger(site):
    return json.loads(site.admin("GET", "/pools", poolid="tenantry/acme")[0]["comment"])


def edit(site, **fields):
    with site.editing("tenants/acme.yaml") as file:
        file |= fields


def info(site, field):
    return {name: node["status"]["nodeInfo"][field] for name, node in site.acme.nodes().items()}


def backups(site):
    return [
        each["occasion"] for each in json.loads(site.tenantry("backup", "--list", "--json").stdout)["backups"]
    ]


@contextmanager
def one_member_down_at_most(site):
    """Down is an API server or an etcd that does not listen."""
    counts, ended = set(), threading.Event()

    def watch():
        while not ended.wait(0.05):
            counts.add(
                sum(
                    not all(listens(site.address(1, slot), port) for port in (6443, 2379)) for slot in MEMBERS
                )
            )

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
    assert counts == {0, 1}


@contextmanager
def replacing_no_vm(site):
    before = {name: vm["vmgenid"] for name, vm in site.vms("acme").items()}
    yield
    assert {name: vm["vmgenid"] for name, vm in site.vms("acme").items()} == before
    assert not [name for name, node in site.acme.nodes().items() if node["spec"].get("unschedulable")]


def test_the_control_plane_grows_from_one_to_three(site):
    edit(site, controlPlane={"count": 3})
    assert "* joins the control plane: acme-cp-2, acme-cp-3" in site.tenantry("preview").stdout
    site.tenantry("up")
    assert site.talosctl("acme", site.address(1, 3), "etcd", "members").stdout.count("acme-cp-") == 3


def test_a_resize_that_is_killed_with_a_vm_switched_off_is_finished(site):
    edit(site, controlPlane={"count": 3, "cpu": 4, "disk": "30Gi"})
    assert (
        "! rebooted one at a time, for 4 vCPUs (from 2), 30Gi of disk (from 20Gi): acme-cp-1,"
        in site.tenantry("preview").stdout
    )
    with replacing_no_vm(site), one_member_down_at_most(site):
        with site.fault(task="qmshutdown", effect="delay", delay=2), site.running("up") as run:
            run.says("resizing acme-cp-2")
            eventually(lambda: sum(each["path"].endswith("/shutdown") for each in site.requests()) == 2)
            run.kill()
        eventually(lambda: not listens(site.address(1, 4), 50000))
        site.tenantry("up")
    members = [vm for name, vm in site.vms("acme").items() if "-cp-" in name]
    assert all("size=30G" in vm["scsi0"] for vm in members)
    assert sorted(node["status"]["capacity"]["cpu"] for node in site.acme.nodes().values()) == [
        "2",
        "4",
        "4",
        "4",
    ]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"talos": "1.13.2", "kubernetes": "1.36.0"}, "skips a minor; go to 1.35 first"),
        ({"talos": "1.12.5"}, "cannot go down from 1.12.6 to 1.12.5"),
        ({"controlPlane": {"count": 3, "cpu": 4}}, "cannot shrink from 30Gi to 20Gi"),
        ({"cni": "cilium"}, "cni cannot change from flannel to cilium: the cluster is bootstrapped"),
    ],
)
def test_what_would_harm_it_is_refused_before_anything_is_touched(site, fields, words):
    before = (path := site.fleet / "tenants/acme.yaml").read_text()
    edit(site, **fields)
    with site.no_writes():
        refusal = site.tenantry("up", expect=1).stderr
    path.write_text(before)
    assert words in refusal


def test_an_upgrade_stops_at_the_first_node_that_does_not_come_back_and_can_be_reverted(site):
    edit(site, talos="1.13.2")
    with site.running("up", f"--timeout={OUTLASTS_A_START}s") as run:
        run.says("upgrading acme-cp-2")
        with site.fault(machine=site.address(1, 4)):
            run.says("acme-cp-2 did not")
            assert run.wait() == 1
    versions = info(site, "osImage")
    assert [versions[f"acme-{name}"] for name in ("cp-1", "cp-3", "general-1")] == [
        f"Talos (v{each})" for each in ("1.13.2", "1.12.6", "1.12.6")
    ]
    edit(site, talos="1.12.6")
    with replacing_no_vm(site):
        site.tenantry("up")
    assert set(info(site, "osImage").values()) == {"Talos (v1.12.6)"}
    assert backups(site) == ["upgrade"]


def test_talos_and_kubernetes_are_upgraded_in_place_and_in_order(site):
    edit(site, talos="1.13.2", kubernetes="1.35.1")
    preview = site.tenantry("preview").stdout
    assert "for Talos 1.13.2, from 1.12.6" in preview and "Kubernetes goes from 1.34.3 to 1.35.1" in preview
    with replacing_no_vm(site), one_member_down_at_most(site):
        progress = site.tenantry("up").stderr
    steps = [
        line.split()[1:3]
        for line in progress.splitlines()
        if line.split()[1:2] in (["saved"], ["upgrading"], ["configuring"])
    ]
    members = ["acme-cp-1", "acme-cp-2", "acme-cp-3"]
    assert steps[0][0] == "saved"
    assert [node for _, node in steps[1:]] == [
        *members,
        "acme-general-1",
        *members,
        *members,
        "acme-general-1",
    ]
    assert {*info(site, "osImage").values(), *info(site, "kubeletVersion").values()} == {
        "Talos (v1.13.2)",
        "v1.35.1",
    }
    pods = site.acme.get("pods", "-n=kube-system", "-l=k8s-app=kube-apiserver")
    proxy = site.acme.get("daemonset", "kube-proxy", "-n=kube-system")["spec"]["template"]
    assert [each["spec"]["containers"][0]["image"].partition(":")[2] for each in (*pods, proxy)] == [
        "v1.35.1"
    ] * 4
    assert [name for name in site.volumes("local") if "1.12.6" in name] == []


def test_a_finished_upgrade_is_not_undone_and_a_dead_member_can_be_replaced(site):
    with site.fault(machine=site.address(1, 5)):
        edit(site, kubernetes="1.34.3")
        with site.no_writes():
            assert "cannot go down from 1.35.1" in site.tenantry("up", expect=1).stderr
        edit(site, kubernetes="1.35.1", retired=["acme-cp-3"])
        site.tenantry("up")
    assert [name for name in site.acme.nodes() if "-cp-" in name] == ["acme-cp-1", "acme-cp-2", "acme-cp-4"]


def test_the_control_plane_shrinks_to_one_and_all_that_it_held_is_there(site):
    edit(site, controlPlane={"count": 1, "cpu": 4, "disk": "30Gi"})
    site.tenantry("up")
    assert site.acme.nodes().keys() == site.vms("acme").keys() == {"acme-cp-1", "acme-general-1"}
    assert site.talosctl("acme", site.address(1, 3), "etcd", "members").stdout.count("acme-cp-") == 1
    assert (site.acme.get("configmap", "kept")["data"], ledger(site)["ca"]) == (
        {"since": "the start"},
        site.ca,
    )
    assert site.acme.run_pod_with_volume("data", "acme-general-1")["metadata"]["name"] == site.volume
    assert site.changes("preview", "--refresh") == []


def test_named_nodes_are_replaced_and_a_volume_is_detached_before_its_node_goes(site):
    before = len(site.requests())
    edit(site, retired=["acme-cp-1", "acme-general-1"])
    site.tenantry("up")
    assert site.acme.nodes().keys() == site.vms("acme").keys() == {"acme-cp-2", "acme-general-2"}
    writes = [
        each["path"].partition("/qemu/")[2] for each in site.requests()[before:] if each["method"] != "GET"
    ]
    assert writes.index("101010/unlink") < writes.index("101010/status/stop")
    assert site.acme.run_pod_with_volume("data", "acme-general-2")["metadata"]["name"] == site.volume
    edit(site, retired=[])
    with site.no_writes():
        assert "acme-cp-1 would replace acme-cp-2" in site.tenantry("up", expect=1).stderr
    edit(site, retired=["acme-cp-1", "acme-general-1"])


def test_the_controllers_work_on_after_a_rotation_and_never_hold_a_dead_token(site):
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
    assert site.acme.nodes()["acme-general-3"]["spec"]["providerID"]
    site.acme.run_pod_with_volume("more", "acme-general-3")


def test_a_cluster_that_lost_its_control_plane_is_restored(site):
    site.acme.kubectl("set", "image", "daemonset/kube-proxy", "-n=kube-system", "kube-proxy=older")
    site.tenantry("backup")
    site.acme.apply({**manifest("ConfigMap", "later", None), "data": {}})
    assert "is healthy, so nothing was changed" in site.tenantry("restore", "acme", "--yes", expect=1).stderr
    path = site.vms("acme")["acme-cp-2"]["path"]
    site.admin("POST", f"{path}/status/stop")
    site.admin("DELETE", path)
    assert "nothing was restored" in site.tenantry("restore", "acme", given="no\n", expect=2).stderr
    site.tenantry("restore", "acme", given="acme\n")
    assert {each["metadata"]["name"] for each in site.acme.get("configmaps")} == {"kept", "kube-root-ca.crt"}
    assert (
        site.acme.nodes()["acme-cp-2"]["status"]["nodeInfo"]["systemUUID"]
        in site.vms("acme")["acme-cp-2"]["smbios1"]
    )
    assert "kube-proxy:v1.35.1" in json.dumps(
        site.acme.get("daemonset", "kube-proxy", "-n=kube-system")["spec"]
    )
    site.acme.run_pod_with_volume("after", "acme-general-2")
    assert site.changes("up") == site.changes("preview", "--refresh") == []
