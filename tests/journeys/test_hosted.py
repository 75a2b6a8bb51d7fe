"""Tenants on Proxmox whose control plane is pods in the management cluster."""

import json
import secrets
import shutil
from pathlib import Path

import pytest

from tests.support import knot
from tests.support.hosted import (
    WITHOUT_CONTROLLERS,
    HostedTenant,
    keep_note,
    kept_note,
    polling,
    serving_version,
)
from tests.support.real_pods import deny_config_maps
from tests.support.site import REPOSITORY, Cluster, eventually, run

AGENTS = "--namespace=kube-system", "daemonset/konnectivity-agent"
OLD, NEW = "1.33.4", "1.34.3"
# Kubernetes 1.34 removed this gate, and its servers refuse a gate that they do not know.
REMOVED_GATE = [{"cluster": {"apiServer": {"extraArgs": {"feature-gates": "PodDisruptionConditions=true"}}}}]


@pytest.fixture
def acme(site):
    return HostedTenant(site)


@pytest.mark.minutes(3)
def test_a_hosted_tenant_takes_only_workers_and_outlives_its_pods(site, acme):
    acme.host()
    acme.tenantry("up")
    cluster = acme.cluster()
    assert site.vms("acme").keys() == cluster.nodes().keys() == {"acme-general-1"}
    with site.no_writes():
        assert site.changes("up", "--refresh") == []
    no_key_is_in_the_clear(site)
    logs_come_through_konnectivity(cluster)

    keep_note(cluster, "from before")
    before = acme.pods()
    acme.in_management("delete", "pods", "--all", "--grace-period=1")
    assert kept_note(cluster) == "from before"
    assert not acme.pods().keys() & before.keys()

    acme.write({"pools": {"general": {"count": 1}}})
    with site.no_writes():
        assert "`tenantry restore acme`" in acme.tenantry("up", expect=1).stderr
    acme.host()
    acme.finish_destroy()


def no_key_is_in_the_clear(site):
    management_key = site.management.kubectl(
        "config", "view", "--raw", "--output=jsonpath={.users[0].user.client-key-data}"
    ).stdout
    for text in (site.exported_state("acme"), *site.transcript):
        assert "PRIVATE KEY" not in text
        assert management_key[100:160] not in text


def logs_come_through_konnectivity(cluster):
    assert "Connect to server" in cluster.kubectl("logs", *AGENTS).stdout


@pytest.mark.long
@pytest.mark.minutes(8)
def test_three_replicas_revert_a_failed_upgrade_and_then_upgrade_with_no_failed_request(site, acme):
    def host(version, **fields):
        acme.host(replicas=3, kubernetes=version, **WITHOUT_CONTROLLERS, **fields)

    def kubelet():
        return cluster.nodes()["acme-general-1"]["status"]["nodeInfo"]["kubeletVersion"]

    host(OLD, patches=REMOVED_GATE)
    acme.tenantry("up", "--timeout=10m")
    keep_note(cluster := acme.cluster(), "from 1.33")

    with polling(cluster) as outcomes:
        host(NEW, patches=REMOVED_GATE)
        assert "unrecognized feature gate" in acme.tenantry("up", "--timeout=60s", expect=1).stderr
        assert serving_version(cluster) == kubelet() == f"v{OLD}"
        host(OLD, patches=REMOVED_GATE)
        acme.tenantry("up", "--timeout=10m")

        host(NEW)
        assert f"hosted control plane goes from Kubernetes {OLD} to {NEW}" in acme.tenantry("preview").stdout
        acme.tenantry("up", "--timeout=10m")

    assert set(outcomes) == {"ok"}
    assert serving_version(cluster) == kubelet() == f"v{NEW}"
    images = [each["spec"]["containers"][0]["image"] for each in acme.pods("api-server").values()]
    assert [each.rpartition(":v")[2] for each in images] == [NEW] * 3
    assert kept_note(cluster) == "from 1.33"
    assert "upgrade" in acme.tenantry("backup", "--list").stdout
    host(OLD)
    assert "cannot go down" in acme.tenantry("up", expect=1).stderr


@pytest.mark.long
@pytest.mark.minutes(4)
def test_an_upgrade_whose_kubelet_fails_is_reverted_after_the_servers_have_changed(site, acme):
    acme.host(kubernetes=OLD, **WITHOUT_CONTROLLERS)
    acme.tenantry("up")
    acme.host(kubernetes=NEW, **WITHOUT_CONTROLLERS)
    with site.fault(machine=site.address(1, 10)):
        acme.kill("update", "updated Servers servers")
    assert serving_version(cluster := acme.cluster()) == f"v{NEW}"

    acme.host(kubernetes=OLD, **WITHOUT_CONTROLLERS)
    progress = acme.tenantry("up").stderr

    assert progress.index("updated Rollout") < progress.index("updating Release control-plane")
    assert serving_version(cluster) == f"v{OLD}"
    assert site.changes("preview", "--refresh") == []


@pytest.mark.long
@pytest.mark.minutes(5)
def test_runs_that_are_killed_at_each_hosted_step_are_finished_by_the_next(site, acme):
    acme.host()
    for step in ("Namespace hosted-acme", "Release endpoint", "Release control-plane", "Servers servers"):
        acme.kill("create", f"creating {step}", 0.3)
    acme.finish_up(["general-1"])

    acme.kill("destroy", "deleting Namespace hosted-acme", 0.3)
    acme.finish_destroy()


@pytest.mark.long
@pytest.mark.minutes(4)
def test_a_dead_signer_fails_the_run_although_the_node_is_ready(site, acme):
    def fails_for_the_signer():
        failure = acme.tenantry("up", "--force", "--timeout=45s", expect=1).stderr
        assert "its Talos API has no certificate" in failure
        acme.cluster().kubectl("wait", "node/acme-general-1", "--for=condition=Ready", "--timeout=0")
        return failure

    def boot():
        return acme.cluster().nodes()["acme-general-1"]["status"]["nodeInfo"]["bootID"]

    acme.host(workers=0, **WITHOUT_CONTROLLERS)
    acme.tenantry("up")
    assert site.vms("acme") == acme.cluster().nodes() == {}

    acme.host(**WITHOUT_CONTROLLERS)
    with site.fault(container="signer", effect="cut-off"):
        assert "did not come up" in fails_for_the_signer()
    acme.tenantry("up")

    with site.fault(container="signer", effect="cut-off"):
        before = boot()
        site.talosctl("acme", site.address(1, 10), "reboot", "--wait=false")
        eventually(lambda: boot() != before)
        assert "was not ready" in fails_for_the_signer()


@pytest.mark.long
@pytest.mark.minutes(2)
def test_a_management_cluster_that_enforces_no_policy_is_refused_before_any_vm(site, acme):
    acme.host()
    with site.fault(network_policy="ignored"), site.no_writes():
        assert "NetworkPolicy" in acme.tenantry("up", expect=1).stderr
    assert acme.pods() == {}
    acme.finish_destroy()


@pytest.mark.long
@pytest.mark.minutes(4)
def test_what_is_deleted_by_hand_comes_back_at_the_same_address(site, acme):
    acme.host()
    acme.tenantry("up")
    keep_note(cluster := acme.cluster(), "from before")
    address = acme.address()

    cluster.kubectl("delete", "--namespace=kube-system", "daemonset", "kube-proxy")
    assert "DaemonSet kube-system/kube-proxy" in acme.tenantry("preview", "--refresh").stdout
    acme.tenantry("up", "--refresh")
    assert cluster.get("--namespace=kube-system", "daemonset", "kube-proxy")

    acme.in_management("delete", "service/endpoint", "deployment/scheduler")
    assert "tenantry up acme --refresh" in acme.tenantry("up", "--force", expect=1).stderr
    acme.tenantry("up", "--refresh")
    assert (acme.address(), kept_note(cluster)) == (address, "from before")
    assert site.changes("preview", "--refresh") == []

    with site.editing() as fleet:
        fleet["management"]["hosting"]["addresses"] = {"acme": site.address(0, 250)}
    assert f"has the address {address} for life" in acme.tenantry("up", expect=1).stderr
    with site.editing() as fleet:
        del fleet["management"]["hosting"]["addresses"]
    assert "cannot be replaced" in site.tenantry("rotate", "--ca", "--yes", "acme", expect="failure").stderr

    site.management.kubectl("delete", "namespace", acme.namespace)
    for options in (["--force"], ["--refresh"]):
        assert "tenantry restore acme" in acme.tenantry("up", *options, expect=1).stderr
    acme.finish_destroy()


@pytest.mark.long
@pytest.mark.minutes(4)
def test_plain_pulumi_makes_keeps_and_destroys_a_hosted_tenant(site, acme, tmp_path):
    project = shutil.copytree(REPOSITORY / "automation/engine/project", tmp_path / "project")

    def pulumi(*arguments, variables=None, **options):
        env = site.env | {"TMPDIR": str(tmp_path), **(variables or {})}
        return run("pulumi", *arguments, "--stack=acme", env=env, cwd=project, **options).stdout

    acme.host()
    pulumi("stack", "init")
    with site.no_writes():
        assert "hosted-acme" in pulumi("preview")
    assert "PRIVATE KEY" not in pulumi("up", "--yes", "--diff")
    outputs = json.loads(pulumi("stack", "output", "--json", "--show-secrets"))
    assert outputs["endpoint"] == f"https://{acme.address()}:6443"
    for name in ("kubeconfig", "talosconfig"):
        (tmp_path / name).write_text(outputs[name])
    assert Cluster(site, tmp_path / "kubeconfig").nodes().keys() == {"acme-general-1"}
    assert (
        "Server" in run("talosctl", f"--talosconfig={tmp_path}/talosconfig", "version", env=site.env).stdout
    )
    pulumi("preview", "--refresh", "--expect-no-changes")

    with site.no_writes():
        assert "cannot be replaced" in pulumi(
            "preview", variables={"TENANTRY_ROTATE_CA": "1"}, expect="failure"
        )
        acme.write({"pools": {"general": {"count": 1}}})
        assert "cannot change to control-plane" in pulumi("up", "--yes", "--skip-preview", expect="failure")

    acme.in_management("delete", "deployment", "api-server")
    pulumi("destroy", "--yes", "--skip-preview", "--remove")
    acme.assert_gone()


@pytest.mark.long
@pytest.mark.minutes(2)
def test_exec_and_a_webhook_work_only_through_konnectivity(site, acme):
    acme.host(**WITHOUT_CONTROLLERS)
    acme.tenantry("up")
    cluster = acme.cluster()
    deny_config_maps(cluster)

    def refusal():
        create = "create", "configmap", "asked", "--namespace=webhook", "--dry-run=server"
        return cluster.kubectl(*create, expect=None).stderr

    def run_in_an_agent(**options):
        return cluster.kubectl("exec", *AGENTS, "--", "/proxy-agent", "--help", **options).stdout

    eventually(lambda: "the webhook says no" in refusal())
    assert "--proxy-server-host" in run_in_an_agent()

    acme.in_management("scale", "deployment/konnectivity", "--replicas=0")
    eventually(lambda: "failed calling webhook" in refusal())
    run_in_an_agent(expect="failure")


@pytest.mark.long
@pytest.mark.minutes(3)
def test_each_tenant_has_an_endpoint_and_a_name_of_its_own(site, acme):
    globex = HostedTenant(site, 2, "globex")
    site.env["DNS_CREDENTIAL"] = knot.SECRET
    with knot.serving() as zone:
        with site.editing() as fleet:
            fleet["dnsZones"] = {"k8s.example.com": zone.settings()}
        for each in (acme, globex):
            each.host(workers=0, **WITHOUT_CONTROLLERS)
        site.tenantry("up")

        assert acme.address() != globex.address()
        for each in (acme, globex):
            name = f"api.{each.name}.k8s.example.com"
            assert zone.lookup(name) == [each.address()]
            each.cluster().kubectl("get", "namespaces", f"--tls-server-name={name}")
        at_the_other = f"--server=https://{globex.address()}:6443", "--insecure-skip-tls-verify"
        assert "must be logged in" in acme.cluster().kubectl("version", *at_the_other, expect=1).stderr

        acme.finish_destroy()
        assert zone.lookup("api.acme.k8s.example.com") == []
        globex.cluster().kubectl("get", "namespaces")


@pytest.mark.long
@pytest.mark.minutes(3)
def test_a_new_and_a_live_tenant_are_previewed_with_rights_only_to_read(site, acme):
    read_only = {
        "PROXMOX_VE_API_TOKEN": site.env["SANDBOX_PREVIEW_TOKEN"],
        "MANAGEMENT_KUBECONFIG": str(reader_of(site.management)),
    }

    def previewed():
        (tenant,) = json.loads(site.tenantry("preview", "--json", env=read_only).stdout)["tenants"]
        return {f"{each['action']} {each['kind']} {each['name']}" for each in tenant["changes"]}

    acme.host()
    assert {"create Release control-plane", "create VM acme-general-1"} <= previewed()

    acme.tenantry("up")
    acme.host(replicas=3)
    changes = previewed()
    assert "update Release control-plane" in changes
    assert {each.split()[0] for each in changes} == {"update"}


def reader_of(cluster):
    """Returns a kubeconfig whose login may read everything, and change nothing."""
    name = f"reader-{secrets.token_hex(3)}"
    cluster.kubectl("create", "serviceaccount", name, "--namespace=default")
    cluster.kubectl("create", "clusterrole", name, "--verb=get,list,watch", "--resource=*.*")
    cluster.kubectl(
        "create", "clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount=default:{name}"
    )
    config = json.loads(cluster.kubectl("config", "view", "--raw", "--output=json").stdout)
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", name).stdout.strip()}
    (path := Path(cluster.kubeconfig).with_name(name)).write_text(json.dumps(config))
    return path
