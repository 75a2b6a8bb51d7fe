"""A first try on the wrong network, then what a team expects of its cluster, and its backups in S3."""

import base64
import json
import stat
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from cryptography import x509

from tests.support import s3
from tests.support.site import Cluster, eventually, manifest, run

OIDC = {"issuer": "https://127.0.0.1:1/realm/", "clientId": "acme"}

pytestmark = pytest.mark.long


@pytest.mark.minutes(5)
def test_a_cluster_is_handed_to_a_team_and_brought_back_from_s3(site):
    with s3.serving(site.root / "s3", site.address(0, 200), "backups") as login:
        write_the_fleet(site, login)
        the_network_and_the_storage_can_be_corrected_until_the_bootstrap(site)
        it_has_cilium_a_load_balancer_and_its_add_ons(site)
        an_admins_kubeconfig_is_private_expires_and_ends_with_the_name(site)
        an_oidc_kubeconfig_holds_no_secret_and_the_group_is_bound(site)
        certificates_that_near_their_end_are_renewed_with_no_edit(site)
        a_backup_in_s3_is_pruned_and_brings_back_a_tenant_whose_state_is_gone_too(site)


def write_the_fleet(site, login):
    site.env |= {name: value for name, value in login.items() if name.startswith("AWS_")}
    with site.editing() as fleet:
        fleet["backups"] = {
            "bucket": "s3://backups/fleet",
            "endpoint": f"http://{site.address(0, 200)}:8333",
            "keep": 2,
        }
    notes = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "notes"},
        "data": {"a": "{{ .Release }}\n---"},
    }
    hello = {"repository": "sandbox", "chart": "hello", "version": "1.0.0", "values": {"greeting": "hi"}}
    site.write_tenant(
        "acme",
        id=1,
        cni="cilium",
        loadBalancer=True,
        addOns={"hello": hello, "notes": {"namespace": "default", "manifests": [notes]}},
        access={"admins": ["ada@example.com", "bob", {"group": "platform team"}], "oidc": OIDC},
    )


def the_network_and_the_storage_can_be_corrected_until_the_bootstrap(site):
    with site.fault(machine=site.address(1, 3)):
        assert "acme-cp-1 does not answer" in site.tenantry("up", "--timeout=2s", expect=1).stderr
    grant = {
        "network": {"subnet": f"{site.address(9, 0)}/24", "vlan": 9},
        "volumes": {"type": "dir", "path": "/srv/other"},
    }
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["tenants"] = {"acme": grant}
    site.tenantry("up")
    vm = site.vms("acme")["acme-cp-1"]
    assert (site.address(9, 3) in vm["ipconfig0"], "tag=9" in vm["net0"]) == (True, True)
    assert site.admin("GET", "/storage/tenantry-acme")["path"] == "/srv/other"
    assert site.changes("preview", "--refresh") == []

    before = (site.fleet / "fleet.yaml").read_text()
    with site.editing() as fleet:
        del fleet["sites"]["dc1"]["tenants"]
    with site.no_writes():
        refusal = site.tenantry("up", expect=1).stderr
    (site.fleet / "fleet.yaml").write_text(before)
    assert "vlan cannot change from 9 to 1001: the cluster is bootstrapped" in refusal
    assert "its volumes would be left behind" in refusal


def it_has_cilium_a_load_balancer_and_its_add_ons(site):
    acme = site.cluster("acme")
    assert {each["metadata"]["name"] for each in acme.get("daemonsets", "-n=kube-system")} == {
        "cilium",
        "metallb-speaker",
        "proxmox-csi-node",
    }
    assert acme.get("configmap", "hello", "-n=hello")["data"] == {"greeting": "hi"}
    assert acme.get("configmap", "notes")["data"] == {"a": "{{ .Release }}\n---"}
    acme.apply(manifest("Service", "web", {"type": "LoadBalancer", "ports": [{"port": 80}]}))
    (ingress,) = eventually(lambda: acme.get("service", "web")["status"]["loadBalancer"].get("ingress"))
    assert ingress["ip"] == site.address(9, 160)


def an_admins_kubeconfig_is_private_expires_and_ends_with_the_name(site):
    path = site.root / "ada"
    site.tenantry("kubeconfig", "--user=ada@example.com", "--ttl=2h", f"--out={path}")
    login = yaml.safe_load(path.read_text())["users"][0]["user"]
    certificate = x509.load_pem_x509_certificate(base64.b64decode(login["client-certificate-data"]))
    assert (stat.S_IMODE(path.stat().st_mode), certificate.subject.rfc4514_string()) == (
        0o600,
        "CN=ada@example.com",
    )
    assert timedelta(hours=1) < certificate.not_valid_after_utc - datetime.now(UTC) <= timedelta(hours=2)
    assert Cluster(site, path).nodes()
    assert "is not in `access.admins`" in site.tenantry("kubeconfig", "--user=eve", expect=2).stderr
    (others := site.root / "config").write_text("clusters: [{name: another}]")
    assert "holds more than a login" in site.tenantry("kubeconfig", f"--out={others}", expect=2).stderr

    with site.editing("tenants/acme.yaml") as file:
        file["access"]["admins"].remove("ada@example.com")
        del file["addOns"]["hello"]
    assert "changes that are pending for acme" in site.tenantry("rotate", expect=2).stderr
    with site.fault(request="GET .*/content", status=400):
        site.tenantry("up", expect=1)
    assert "Forbidden" in Cluster(site, path).kubectl("get", "nodes", expect=1).stderr
    assert "delete Release hello" in site.changes("up")
    assert site.cluster("acme").kubectl("get", "configmap/hello", "-n=hello", expect=1)


def an_oidc_kubeconfig_holds_no_secret_and_the_group_is_bound(site):
    text = site.tenantry("kubeconfig", "--oidc").stdout
    (user,) = yaml.safe_load(text)["users"]
    assert (
        user["user"].keys() == {"exec"}
        and f"--oidc-issuer-url={OIDC['issuer']}" in user["user"]["exec"]["args"]
    )
    acme, may = site.cluster("acme"), ("auth", "can-i", "*", "*", "--as=oidc:someone")
    acme.kubectl(*may, "--as-group=oidc:platform team")
    acme.kubectl(*may, "--as-group=oidc:others", expect=1)


def certificates_that_near_their_end_are_renewed_with_no_edit(site):
    stack = ("--stack", "organization/tenantry/acme")
    state = json.loads(run("pulumi", "stack", "export", *stack, env=site.env).stdout)
    for each in state["deployment"]["resources"]:
        if "expires" in each.get("outputs", {}):
            each["outputs"]["expires"] = (datetime.now(UTC) + timedelta(days=30)).isoformat()
    run("pulumi", "stack", "import", *stack, env=site.env, given=json.dumps(state))
    changes = site.changes("up")
    assert {"update Kubeconfig admin", "update Kubeconfig tenantry-ccm", "update Release ccm"} <= {*changes}
    assert all(each.startswith("update") for each in changes)


def a_backup_in_s3_is_pruned_and_brings_back_a_tenant_whose_state_is_gone_too(site):
    for _ in range(3):
        saved = site.tenantry("backup").stdout.split("/")[-1].strip()
    listed = json.loads(site.tenantry("backup", "--list", "--json").stdout)["backups"]
    assert (len(listed), listed[-1]["name"]) == (2, saved)
    acme = site.cluster("acme")
    site.tenantry("destroy", "acme", "--yes")
    with site.no_writes():
        wrong = site.tenantry("restore", "acme", "--yes", env={"PULUMI_CONFIG_PASSPHRASE": "other"}, expect=2)
    assert "does not open" in wrong.stderr
    with site.editing("tenants/acme.yaml") as file:
        del file["addOns"]["notes"]
    restored = site.tenantry("restore", "acme", "--yes", "--timeout=5m")
    assert "came back, and are not in the files: default/notes." in restored.stderr
    assert "it was restored from" in site.tenantry("status", "acme").stdout
    assert site.changes("preview") == []
    assert acme.get("service", "web")["status"]["loadBalancer"]["ingress"]
