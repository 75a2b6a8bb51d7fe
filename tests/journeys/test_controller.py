"""`tenantry run` with the real engine. It hears of pushes by webhook alone."""

import json
import socket

import pytest
import yaml

from tests.support.controller import API_TOKEN, WEBHOOK_SECRET, Remote, message_of, running
from tests.support.site import REPOSITORY, eventually, run

ACME = {"id": 1, "csi": False}


@pytest.fixture
def site(site):
    with site.editing() as fleet:
        fleet["runner"] = {"intervals": {"git": "1h", "sweep": "2s"}}
    site.env["TENANTRY_API_TOKEN"] = API_TOKEN
    site.remote = Remote(site)
    return site


def push(site, replica):
    commit = site.remote.push()
    assert replica.webhook() == 202
    replica.wait_for("fleet", commit=commit)
    return commit


def test_a_push_reaches_ready_and_sigterm_stops_the_controller_cleanly(site):
    with running(site.root / "controller", site.env) as replica:
        site.write_tenant("acme", id=1, ccm=False)
        commit = push(site, replica)
        view = replica.wait_until("acme", state="Ready", commit=commit)
        assert view["nodes"] == list(site.vms("acme")) == ["acme-cp-1"]
        # The stored kubeconfig opens a watch of the real API, and the sweeps must find nothing to do.
        eventually(lambda: 'tenantry_watched_tenants{site="dc1"} 1.0' in replica.ask("/metrics").text)
        sweeps = count_sweeps(replica)
        eventually(lambda: count_sweeps(replica) >= sweeps + 2)
        assert (replica.tenant("acme")["state"], replica.runs()) == ("Ready", ["apply acme"])
        replica.stop()
    assert replica.process.returncode == 0 and replica.events("stopping")


@pytest.mark.long
def test_ctrl_c_lets_pulumi_record_the_vm_that_it_is_making(site):
    site.write_tenant("acme", id=1, ccm=False)
    with (
        site.fault(task="qmcreate", effect="delay", delay=8),
        running(site.root / "controller", site.env) as replica,
    ):
        replica.wait_for("step-began", commit=push(site, replica), message="creating VM acme-cp-1")
        replica.stop(by_ctrl_c=True)
    assert [each["outcome"] for each in replica.events("run-ended")] == ["stopped"]
    state = json.loads(site.exported_state("acme"))["deployment"]
    assert not state.get("pending_operations")
    assert any(each["urn"].endswith("::acme-cp-1") and "id" in each for each in state["resources"])


def count_sweeps(replica):
    return float(replica.ask("/metrics").text.partition('tenantry_sweeps_total{site="dc1"} ')[2].split()[0])


@pytest.mark.long
@pytest.mark.minutes(4)
def test_a_tenants_life_under_the_controller(site, tmp_path):
    site.write_tenant("acme", **ACME)
    with running(site.root / "first", site.env) as first:
        first.wait_until("acme", state="Ready", commit=push(site, first))
        assert list(site.cluster("acme").nodes()) == ["acme-cp-1"]
        secrets = planted_secrets(site)
        commands_start_no_pulumi_for_what_is_applied(site, tmp_path)
        drift_is_reported_and_then_corrected(site, first)
        a_run_by_hand_is_not_taken_for_one_that_was_killed(site, first)
        a_newer_commit_stops_a_run_that_waits(site, first)
        the_charts_arguments_start_a_standby(site)
        commit, history = sigterm_stops_a_run(site, first)
    leave_the_lock_of_a_dead_machine(site, since=history[0])
    site.sandbox.add_machine(site.address(1, 200))
    with running(site.root / "second", site.env, f"--repository={site.remote.url}") as second:
        view = second.wait_until("acme", state="Ready", commit=commit)
        assert [run["started"] for run in view["runs"][1:]] == history
        assert (view["runs"][1]["outcome"], second.runs()) == ("stopped", ["apply acme"])
        no_secret_appears_in_any_output(site, second, secrets)
        a_marker_destroys_an_orphan(site, second)


def commands_start_no_pulumi_for_what_is_applied(site, folder):
    (folder / "pulumi").write_text(
        f'#!/bin/sh\n[ "$1" = version ] && echo v3.125.0 && exit\ntouch {folder}/ran; exit 1\n'
    )
    (folder / "pulumi").chmod(0o755)
    spied = {"PATH": f"{folder}:{site.env['PATH']}"}
    assert "ready (no changes" in site.tenantry("up", "acme", env=spied).stdout
    site.tenantry("drift", "acme", "--check", env=spied)
    assert "it has not been applied" in site.tenantry("status", "acme", env=spied).stdout
    assert not (folder / "ran").exists()
    site.tenantry("preview", "acme", env=spied, expect=None)
    assert (folder / "ran").exists()


def drift_is_reported_and_then_corrected(site, replica):
    grant = {"path": "/pool/tenantry/acme", "roles": "TenantryCCM", "users": "tenantry-acme-ccm@pve"}
    site.admin("PUT", "/access/acl", **grant, delete=1)
    site.management.kubectl("delete", "deployment", "ccm", "-n", "tenantry-acme")
    eventually(lambda: len(message_of(replica.tenant("acme"), "Drifted").splitlines()) == 2)
    found = site.tenantry("drift", "acme", "--check", expect=3).stdout
    assert "lacks role TenantryCCM" in found
    assert "tenantry-acme/ccm in the management cluster is missing" in found
    assert (replica.tenant("acme")["state"], replica.runs()) == ("NotReady", ["apply acme"])
    with site.editing() as fleet:
        fleet["runner"]["tenants"] = {"acme": {"drift": "correct"}}
    replica.wait_until("acme", state="Ready", commit=push(site, replica))
    site.tenantry("drift", "acme", "--check")
    assert replica.runs() == ["apply acme", "correct acme"]
    with site.editing() as fleet:
        del fleet["runner"]["tenants"]


def a_run_by_hand_is_not_taken_for_one_that_was_killed(site, replica):
    before = replica.runs()
    site.tenantry("up", "--force", "acme")
    assert replica.runs() == before
    assert replica.wait_until("acme", state="Ready")["runs"][0]["outcome"] == "succeeded"


def start_a_run_that_waits(site, replica):
    """No machine answers at this address."""
    site.write_tenant("acme", **ACME, pools={"metal": {"addresses": [site.address(1, 200)]}})
    commit = push(site, replica)
    replica.wait_for("step-began", commit=commit, message="updating Rollout nodes")
    return commit


def a_newer_commit_stops_a_run_that_waits(site, replica):
    start_a_run_that_waits(site, replica)
    site.write_tenant("acme", **ACME)
    view = replica.wait_until("acme", state="Ready", commit=push(site, replica))
    assert [run["outcome"] for run in view["runs"][:2]] == ["succeeded", "stopped"]


def the_charts_arguments_start_a_standby(site):
    site.management.kubectl("create", "namespace", "own")
    site.management.kubectl("label", "namespace", "own", "pod-security.kubernetes.io/warn=restricted")
    values = f"--set=image=example.com/tenantry,repository={site.remote.url},branch=main,filesSecret=files"
    text = run("helm", "template", "tenantry", REPOSITORY / "deploy/chart", values, env=site.env).stdout
    site.management.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-n=own", "-f=-", given=text)
    deployment = next(each for each in yaml.safe_load_all(text) if each["kind"] == "Deployment")
    _, *arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    with running(
        site.root / "pod", site.env, *arguments, "--listen=127.0.0.1:0", "--listen-autoscalers=127.0.0.1:0"
    ) as standby:
        assert standby.ask("/api/v1/tenants/acme/reconcile", "POST").status_code == 202
        assert [each["held"] for each in standby.ask("/api/v1/fleet").json()["sites"]] == [False]


def sigterm_stops_a_run(site, replica):
    """Returns the run's commit, and when each run so far was started."""
    commit = start_a_run_that_waits(site, replica)
    history = [run["started"] for run in replica.tenant("acme")["runs"]]
    replica.stop()
    assert list((site.root / "run/state/.pulumi/locks").rglob("*.json")) == []
    return commit, history


def leave_the_lock_of_a_dead_machine(site, since):
    """Leaves what another machine's controller would have, had it held the site and died in a run."""
    record = json.loads((path := site.root / "run/state/.tenantry/acme.json").read_text())
    assert record["writers"] == [socket.gethostname()]
    path.write_text(json.dumps(record | {"writers": ["elsewhere"]}))
    lock = site.root / "run/state/.pulumi/locks/organization/tenantry/acme/other.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.write_text(json.dumps({"pid": 7, "username": "ops", "hostname": "elsewhere", "timestamp": since}))


def planted_secrets(site):
    keys = [
        yaml.safe_load(path.read_text())["users"][0]["user"]["client-key-data"][50:110]
        for path in (site.root / "acme.kubeconfig", site.sandbox.folder.kubeconfig)
    ]
    tokens = [site.env["PROXMOX_VE_API_TOKEN"], site.controller_token("acme", "ccm")]
    own = [API_TOKEN, WEBHOOK_SECRET, site.env["PULUMI_CONFIG_PASSPHRASE"]]
    return [*(each.partition("=")[2] for each in tokens), *own, *keys]


def no_secret_appears_in_any_output(site, replica, secrets):
    paths = ["/", "/metrics", "/api/v1/fleet", "/tenants/acme", "/api/v1/tenants/acme"]
    outputs = [replica.ask(path).text for path in paths]
    site.tenantry("status", "--json")
    files = [*site.root.glob("*/log"), *(site.root / "run/state/.tenantry").glob("*.json")]
    everything = "".join([*outputs, *site.transcript, *(path.read_text() for path in files)])
    assert [each for each in secrets if each in everything] == []


def a_marker_destroys_an_orphan(site, replica):
    (site.fleet / "tenants/acme.yaml").unlink()
    with site.no_writes():
        push(site, replica)
        replica.wait_until("acme", state="Orphaned")
    with site.editing() as fleet:
        fleet["runner"]["destroy"] = ["acme"]
    assert "acme: the whole cluster is destroyed" in site.tenantry("preview", "--base=HEAD").stdout
    push(site, replica)
    replica.wait_until("acme", state="Destroyed")
    assert [row["poolid"] for row in site.admin("GET", "/pools")] == ["tenantry"]
