"""The demo's two tenants: what they consist of, that they stay as they are, and that they are apart."""

import base64
import json
import re

import pytest
import yaml

from tests.support.site import eventually, manifest, run, started, taint_keys

PROVISIONER = "tenantry@pve!provisioner"
DRIVER = "csi.proxmox.sinextra.dev"
RELEASES = ("ccm", "csi-controller")

pytestmark = pytest.mark.long


@pytest.mark.minutes(5)
def test_the_demos_tenants_are_whole_stable_and_apart(tmp_path):
    with started(tmp_path, command=("demo", "--keep")) as site:
        the_demo_shows_every_node_ready(site)
        acme, globex = site.cluster("acme"), site.cluster("globex")
        tokens = {
            (tenant, release): site.controller_token(tenant, release)
            for tenant in ("acme", "globex")
            for release in RELEASES
        }
        the_provisioner_holds_no_dangerous_privilege(site)
        vms_are_pinned_spread_and_clear_of_the_providers_traps(site)
        three_control_plane_nodes_are_one_etcd_cluster(site)
        controllers_are_confined_in_the_management_cluster(site)
        a_second_run_changes_nothing(site)
        status_reports_ready(site)

        volume = acme.run_pod_with_volume("data", "acme-general-1")
        a_claim_becomes_a_volume_through_the_csi_releases_own_token(site, volume)
        doctor_and_audit_pass(site)
        a_claim_can_grow(site, acme)

        for release in RELEASES:
            a_tenants_token_neither_sees_nor_changes_its_neighbour(site, tokens["globex", release])
        a_forged_volume_handle_attaches_nothing(site, globex, volume)
        a_forged_provider_id_reaches_no_vm(site, globex)
        no_secret_is_in_a_tenant_cluster_the_state_or_any_output(site, acme, tokens)

        destroy_wants_the_name(site)
        destroy_leaves_only_the_volumes_that_it_lists_even_with_the_cluster_down(site, volume)
        a_successor_is_refused_the_kept_volumes_until_they_are_deleted(site, volume)
        # Leaving `started` holds each of them to Proxmox's schema.
        assert len({(each["method"], each.get("route")) for each in site.requests()}) > 30


def the_demo_shows_every_node_ready(site):
    assert re.findall(r"^(\S+) +Ready ", site.output.stdout, re.M) == [
        *("acme-cp-1", "acme-cp-2", "acme-cp-3", "acme-general-1", "acme-general-2"),
        *("globex-cp-1", "globex-general-1"),
    ]
    assert re.search(r"acme: +\+ created VM acme-cp-1", site.output.stderr)


def the_provisioner_holds_no_dangerous_privilege(site):
    held = {
        name
        for path in site.admin("GET", "/access/permissions", userid=PROVISIONER).values()
        for name in path
    }
    assert "VM.Allocate" in held
    assert not held & {"Permissions.Modify", "Sys.Modify", "Sys.Console", "VM.Console", "Group.Allocate"}


def vms_are_pinned_spread_and_clear_of_the_providers_traps(site):
    vms = site.vms("acme")
    assert {name: vm["vmid"] for name, vm in vms.items()} == {
        **{f"acme-cp-{number}": 101002 + number for number in (1, 2, 3)},
        **{f"acme-general-{number}": 101009 + number for number in (1, 2)},
    }
    assert {vms[f"acme-cp-{number}"]["node"] for number in (1, 2, 3)} == {"pve1", "pve2", "pve3"}
    for vm in vms.values():
        assert f"ip={site.address(1, vm['vmid'] % 1000)}/24" in vm["ipconfig0"]
        assert "tag=1001" in vm["net0"]
        assert (vm["cpu"], vm["scsihw"], vm["balloon"], vm["protection"]) == (
            "x86-64-v2-AES",
            "virtio-scsi-pci",
            0,
            0,
        )
    creates = [
        r["parameters"] for r in site.requests() if r["path"].endswith("/qemu") and r["method"] == "POST"
    ]
    assert len(creates) == 7
    assert all(each["pool"] == f"tenantry/{each['name'].split('-')[0]}" for each in creates)


def three_control_plane_nodes_are_one_etcd_cluster(site):
    members = site.talosctl("acme", site.address(1, 4), "etcd", "members").stdout
    assert sorted(re.findall(r"acme-cp-\d(?=.*false)", members)) == ["acme-cp-1", "acme-cp-2", "acme-cp-3"]


def controllers_are_confined_in_the_management_cluster(site):
    pods = site.management.get("pods", "-n", "tenantry-acme")
    assert len(pods) == 2
    for pod in pods:
        assert not any("projected" in volume for volume in pod["spec"]["volumes"])
        assert all(toleration.get("key") for toleration in pod["spec"]["tolerations"])
    assert len(site.management.get("networkpolicies", "-n", "tenantry-acme")) == 2
    config = site.management.get("secret", "ccm", "-n", "tenantry-acme")["data"]["config.yaml"]
    assert yaml.safe_load(base64.b64decode(config))["clusters"][0]["insecure"] is False


def a_second_run_changes_nothing(site):
    with site.no_writes():
        site.tenantry("preview", "--refresh", "--check")
        assert site.changes("up", "acme") == []
        assert site.changes("up", "acme", "--refresh", "-v") == []


def status_reports_ready(site):
    tenants = json.loads(site.tenantry("status", "--json").stdout)["tenants"]
    assert [(each["tenant"], each["state"], len(each["nodes"])) for each in tenants] == [
        ("acme", "Ready", 5),
        ("globex", "Ready", 2),
    ]


def a_claim_becomes_a_volume_through_the_csi_releases_own_token(site, acme_volume):
    disk = f"tenantry-acme:101999/vm-101999-{acme_volume['metadata']['name']}.raw"
    assert site.vms("acme")["acme-general-1"]["scsi1"].startswith(disk)
    writes = [
        each for each in site.requests() if each["method"] != "GET" and each["principal"] != PROVISIONER
    ]
    assert [(each["principal"], each["path"].rpartition("/")[2]) for each in writes] == [
        ("tenantry-acme-csi@pve!g0", "content"),
        ("tenantry-acme-csi@pve!g0", "config"),
    ]
    site.tenantry("preview", "acme", "--refresh", "--check")


def doctor_and_audit_pass(site):
    assert {code for _, code, _ in site.findings("doctor", expect=0)} == {
        "backing-host-local",
        "backing-uncapped",
    }
    assert site.findings("audit", expect=0) == []


def a_claim_can_grow(site, acme):
    acme.kubectl("patch", "pvc", "data", "-p", '{"spec": {"resources": {"requests": {"storage": "2Gi"}}}}')
    eventually(lambda: "size=2G" in site.vms("acme")["acme-general-1"]["scsi1"])


def a_tenants_token_neither_sees_nor_changes_its_neighbour(site, token):
    victim = site.vms("acme")["acme-general-1"]
    own, volid = site.vms("globex")["globex-general-1"], victim["scsi1"].partition(",")[0]
    storages = f"/nodes/{victim['node']}/storage"
    seen = site.ask("GET", "/cluster/resources", token).json()["data"]
    assert {row["vmid"] for row in seen if "vmid" in row} == {102003, 102010}
    assert {row["storage"] for row in seen if "storage" in row} <= {"tenantry-globex"}
    attempts = [
        ("GET", f"{victim['path']}/config", {}),
        ("POST", f"{victim['path']}/status/stop", {}),
        ("PUT", f"{victim['path']}/unlink", {"idlist": "scsi1"}),
        ("DELETE", victim["path"], {}),
        ("GET", f"{storages}/tenantry-acme/content", {}),
        ("DELETE", f"{storages}/tenantry-acme/content/{volid}", {}),
        ("DELETE", f"{storages}/local-lvm/content/vm-101010-disk-0", {}),
        ("POST", f"{own['path']}/config", {"scsi5": volid}),
        ("POST", f"{own['path']}/config", {"scsi5": victim["scsi0"].partition(",")[0]}),
        ("POST", f"{own['path']}/status/stop", {}),
        ("DELETE", own["path"], {}),
        ("POST", "/storage", {"storage": "copy", "type": "dir", "path": "/srv/tenants/acme"}),
        ("PUT", "/pools", {"poolid": "tenantry/globex", "vms": victim["vmid"], "allow-move": 1}),
    ]
    statuses = [
        site.ask(method, path, token, **parameters).status_code for method, path, parameters in attempts
    ]
    assert statuses == [403] * len(attempts)


def attachment_error(cluster, name, handle, node):
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": DRIVER, "volumeHandle": handle},
    }
    attachment = {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": name}}
    cluster.apply(
        manifest("PersistentVolume", name, volume),
        manifest("VolumeAttachment", name, attachment, "storage.k8s.io/v1"),
    )
    return eventually(lambda: cluster.get("volumeattachment", name)["status"].get("attachError"))["message"]


def a_forged_volume_handle_attaches_nothing(site, globex, acme_volume):
    before = site.vms("globex")
    stolen = acme_volume["spec"]["csi"]["volumeHandle"]
    assert "not authorized" in attachment_error(globex, "stolen", stolen, "globex-general-1")
    boot_disk = f"dc1/{stolen.split('/')[1]}/local-lvm/vm-101010-disk-0"
    assert "not authorized" in attachment_error(globex, "boot-disk", boot_disk, "globex-general-1")
    assert site.vms("globex") == before


def a_forged_provider_id_reaches_no_vm(site, globex):
    own = globex.run_pod_with_volume("own", "globex-general-1")["spec"]["csi"]["volumeHandle"]
    before, victim = site.vms("acme"), site.vms("acme")["acme-general-2"]
    taint = {"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"}
    forged = manifest(
        "Node", "acme-general-2", {"providerID": f"proxmox://dc1/{victim['vmid']}", "taints": [taint]}
    )
    forged["status"] = {
        "nodeInfo": {"systemUUID": re.search(r"uuid=([-\w]+)", victim["smbios1"])[1]},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    driver = {"name": DRIVER, "nodeID": f"acme-general-2/{victim['vmid']}"}
    globex.apply(forged, manifest("CSINode", "acme-general-2", {"drivers": [driver]}, "storage.k8s.io/v1"))

    assert "was not found" in attachment_error(globex, "planted", own, "acme-general-2")
    eventually(lambda: taint["key"] not in taint_keys(globex.nodes()["acme-general-2"]))
    assert "topology.kubernetes.io/zone" not in globex.nodes()["acme-general-2"]["metadata"].get("labels", {})
    assert site.vms("acme") == before


def no_secret_is_in_a_tenant_cluster_the_state_or_any_output(site, acme, tokens):
    login = yaml.safe_load(acme.kubeconfig.read_text())["users"][0]["user"]
    secrets = [token.partition("=")[2] for token in [*tokens.values(), site.env["PROXMOX_VE_API_TOKEN"]]]
    secrets += [base64.b64encode(secret.encode()).decode() for secret in secrets]
    inside = acme.kubectl(
        "get", "secrets,configmaps,pods,daemonsets,storageclasses", "-A", "-o", "json"
    ).stdout
    values = run(
        "helm",
        "get",
        "all",
        "proxmox-csi-node",
        "-n",
        "kube-system",
        "--kubeconfig",
        acme.kubeconfig,
        env=site.env,
    )
    state = [path.read_text() for path in (site.root / "run/state").rglob("*.json")]
    configs = [path.read_text() for path in (site.root / "run/disks").glob("10*/config.yaml")]
    assert len(configs) == 7
    assert state
    for text in [inside, values.stdout, *configs, *state, *site.transcript]:
        assert not [secret for secret in secrets if secret in text]
    for text in [*state, *site.transcript]:
        assert login["client-key-data"] not in text
        assert yaml.safe_load(configs[0].partition("---")[0])["cluster"]["secret"] not in text
    exported = site.exported_state("acme", "--show-secrets")
    assert tokens["acme", "ccm"].partition("=")[2] in exported
    assert site.env["PROXMOX_VE_API_TOKEN"].partition("=")[2] not in exported


def destroy_wants_the_name(site):
    with site.no_writes():
        assert "nothing was destroyed" in site.tenantry("destroy", "acme", given="yes\n", expect=2).stderr
        site.tenantry("destroy", "--yes", expect=2)


def destroy_leaves_only_the_volumes_that_it_lists_even_with_the_cluster_down(site, acme_volume):
    for vm in site.vms("acme").values():
        site.admin("POST", f"{vm['path']}/status/stop")
    neighbour = site.vms("globex")

    output = site.tenantry("destroy", "acme", given="acme\n").stdout

    assert f"vm-101999-{acme_volume['metadata']['name']}.raw (2Gi)" in output
    lists = ["/cluster/resources", "/pools", "/storage", "/access/users", "/access/acl"]
    left = json.dumps(
        [*(site.admin("GET", path) for path in lists), site.volumes("local"), site.volumes("local-lvm")]
    )
    assert "globex" in left
    assert not re.search(r"acme|\b101\d\d\d\b", left)
    assert site.vms("globex") == neighbour
    assert "tenantry-acme" not in site.management.kubectl("get", "namespaces").stdout
    assert "NotCreated" in site.tenantry("status", "acme", expect=1).stdout
    deletions = [
        each["parameters"] for each in site.requests() if each["method"] == "DELETE" and each["status"] == 200
    ]
    assert not any(each.get("destroy-unreferenced-disks") == "1" for each in deletions)


def a_successor_is_refused_the_kept_volumes_until_they_are_deleted(site, acme_volume):
    refusal = site.tenantry("up", "acme", expect=1).stderr
    assert "holds a predecessor's volumes" in refusal
    assert acme_volume["metadata"]["name"] in refusal
    assert "acme" not in json.dumps([site.admin("GET", "/pools"), site.admin("GET", "/storage")])

    assert (
        acme_volume["metadata"]["name"]
        in site.tenantry("destroy", "acme", "--yes", "--delete-volumes").stdout
    )
    assert (
        json.loads(site.tenantry("destroy", "acme", "--yes", "--json").stdout)["tenants"][0]["keptVolumes"]
        == []
    )
