"""`rotate --ca` on real API servers: with kills, an older backup, and a state that is lost afterwards."""

import shutil

import pytest
import yaml

from tests.support.site import Cluster, eventually, run

ROLE = "node-role.kubernetes.io/worker"


def as_leaked(site, kind, leaked):
    """Writes an old login with the new CA as its server's, so that only the server can refuse it."""
    old, new = yaml.safe_load(leaked), yaml.safe_load(site.tenantry(kind, "acme").stdout)
    if kind == "kubeconfig":
        old["clusters"] = new["clusters"]
    else:
        old["contexts"]["acme"]["ca"] = new["contexts"]["acme"]["ca"]
    (path := site.root / f"leaked.{kind}").write_text(yaml.safe_dump(old))
    return path


def assert_revoked(site, leaked):
    refused = Cluster(site, as_leaked(site, "kubeconfig", leaked["kubeconfig"])).kubectl(
        "get", "nodes", expect=1
    )
    assert "logged in" in refused.stderr or "provide credentials" in refused.stderr
    talosconfig = as_leaked(site, "talosconfig", leaked["talosconfig"])
    (site.root / "acme.talosconfig").unlink(missing_ok=True)
    for node in site.cluster("acme").nodes().values():
        (address,) = (each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP")
        target = "-e", address, "-n", address
        run("talosctl", "version", "--talosconfig", talosconfig, *target, env=site.env, expect=1)
        site.talosctl("acme", address, "version")


def boots(site):
    return {name: node["status"]["nodeInfo"]["bootID"] for name, node in site.cluster("acme").nodes().items()}


@pytest.mark.long
@pytest.mark.minutes(10)
def test_leaked_certificates_are_revoked_in_spite_of_kills_and_stay_so_after_a_restore(site):
    site.write_tenant("acme", id=1, pools={"general": {"count": 1, "labels": {ROLE: ""}}})
    site.tenantry("up", "acme")
    leaked = {kind: site.tenantry(kind, "acme").stdout for kind in ("kubeconfig", "talosconfig")}
    assert ROLE in site.cluster("acme").nodes()["acme-general-1"]["metadata"]["labels"]
    backup = site.tenantry("backup", "acme").stdout.split("/")[-1].strip()
    before = boots(site)

    with site.running("rotate", "--ca", "acme", "--yes") as killed:
        killed.says("switching to the new Talos CA on acme-cp-1")
        killed.kill()
    with site.running("rotate", "--ca", "acme", "--yes") as killed:
        killed.says("Finishing the rotation")
        killed.says("removing the old Kubernetes CA from")
        killed.kill()
    site.tenantry("up", "acme", "--refresh")
    assert_revoked(site, leaked)
    assert boots(site) == before
    assert site.changes("preview", "acme", "--refresh") == []
    acme = site.cluster("acme")
    proxy = acme.get("daemonset", "kube-proxy", "-n=kube-system")
    assert "tenantry/restarted-for" in proxy["spec"]["template"]["metadata"]["annotations"]
    # The CSI controller works with its new certificate.
    acme.run_pod_with_volume("data", "acme-general-1")

    shutil.rmtree(site.root / "run/state/.pulumi/stacks")
    assert "rotation.backup" in site.tenantry("recover", "acme").stdout
    leaked = {kind: site.tenantry(kind, "acme").stdout for kind in leaked}
    assert "acme: rotated" in site.tenantry("rotate", "--ca", "acme", "--yes").stdout
    site.tenantry("restore", "acme", "--from", backup, "--yes", "--force")
    assert_revoked(site, leaked)
    eventually(lambda: not site.cluster("acme").get("pvc"))
    assert ROLE in site.cluster("acme").nodes()["acme-general-1"]["metadata"]["labels"]
