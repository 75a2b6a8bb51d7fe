"""A day of `tenantry run`, which hears of pushes by webhook alone."""

import json
import re
import socket
import time
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tenantry.automation.controller.webhooks import MOST_BYTES
from tests.support import browser, forge
from tests.support.controller import WEBHOOK_SECRET, Remote, Replica, message_of, running
from tests.support.site import REPOSITORY, eventually, run, started

TOKEN = "api-token-0123456789abcdef"
BARE = {"ccm": False}


@pytest.fixture(scope="module")
def server():
    with forge.serving("github") as server:
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory, server):
    with started(tmp_path_factory.mktemp("controller")) as site:
        with site.editing() as fleet:
            where = {"kind": "github", "api": server.url, "repository": "o/r", "token": {"env": "FORGE"}}
            fleet["runner"] = {"intervals": {"git": "1h", "sweep": "2s"}, "forge": where}
        site.env |= {"FORGE": forge.TOKEN, "TENANTRY_API_TOKEN": TOKEN, "TENANTRY_TIMEOUT": "3m"}
        site.remote = Remote(site)
        site.replica = Replica(site.root / "first", site.env)
        try:
            yield site
        finally:
            site.replica.stop()


def push(site):
    made = site.remote.push()
    assert site.replica.webhook() == 202
    site.replica.wait_for("fleet", commit=made)
    return made


def runs_since(site, count):
    return [each["tenant"] for each in site.replica.events("run-began")[count:]]


def runs(site):
    return len(site.replica.events("run-began"))


def test_a_push_reaches_ready_with_nobodys_help_and_a_failing_tenant_holds_up_no_other(site, server):
    site.write_tenant("acme", id=1, csi=False, pools={"general": {}})
    site.write_tenant("globex", id=2, **BARE)
    site.write_tenant("huge", id=3, controlPlane={"memory": "999Gi"})
    site.write_tenant("broken", id=4, **{"<script>alert(1)</script>": 1})
    made = push(site)
    for name in ("acme", "globex"):
        site.replica.wait_until(name, state="Ready", commit=made)
    assert site.cluster("acme").nodes().keys() == {"acme-cp-1", "acme-general-1"}
    refused = site.replica.tenant("huge")
    assert [run["outcome"] for run in refused["runs"]] == ["failed"]
    assert datetime.fromisoformat(refused["retryAt"]) > datetime.now(UTC) + timedelta(minutes=30)
    assert message_of(site.replica.tenant("broken"), "Synced").startswith("tenants/broken.yaml:")
    eventually(lambda: len(server.on_commits) == 6)
    assert {
        (each["commit"], each["context"], each["state"]) for each in server.on_commits if "state" in each
    } == {
        (made, "tenantry/acme", "success"),
        (made, "tenantry/globex", "success"),
        (made, "tenantry/huge", "failure"),
        (made, "tenantry/broken", "failure"),
    }


def test_the_page_in_a_browser(site):
    eventually(lambda: site.replica.tenant("acme")["machines"][0].get("status") == "running")
    with browser.tab(http_credentials={"username": "", "password": TOKEN}) as page:
        page.goto(site.replica.url)
        assert page.locator("#tenants td:first-child").all_inner_texts() == [
            "huge",
            "broken",
            "acme",
            "globex",
        ]
        assert "<script>alert(1)</script>: unknown key" in page.inner_text("#tenants")
        assert page.inner_text("#site-dc1").count("acme 4Gi, 2 vCPUs") == 2
        page.screenshot(path=site.root / "fleet.png", full_page=True)
        page.click("text=acme")
        assert re.search(
            r"acme-general-1\s+Ready\s+running\s+127\.\d+\.1\.10\s+pve", page.inner_text("#nodes")
        )
        assert "succeeded" in page.inner_text("#runs")
        page.screenshot(path=site.root / "tenant.png", full_page=True)
        page.set_viewport_size({"width": 380, "height": 700})
        page.goto(f"{site.replica.url}/tenants/huge")
        assert "not 999Gi" in page.inner_text("#runs")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_only_the_webhook_and_the_probe_answer_without_the_token(site):
    paths = ["/", "/tenants/acme", "/api/v1/fleet", "/api/v1/tenants/acme", "/metrics"]
    for login in ({}, {"Authorization": "Bearer é".encode()}, {"Authorization": "Basic !"}):
        assert {site.replica.ask(path, headers=login).status_code for path in paths} == {401}
        assert site.replica.ask("/api/v1/tenants/acme/reconcile", "POST", headers=login).status_code == 401
    assert site.replica.ask("/healthz", headers={}).ok


def test_forged_repeated_and_oversized_webhooks_do_no_harm(site):
    replica, before = site.replica, runs(site)
    site.write_tenant("broken", id=4, count=1)
    unheard = site.remote.push()
    for name in ("X-Hub-Signature-256", "X-Gitea-Signature", "X-Gitlab-Token", "X-Other"):
        assert {replica.webhook(**{name: proof}) for proof in ("", "sha256=00", "é")} == {401}
    assert replica.webhook(b"x" * (MOST_BYTES + 1)) == 413
    chunks = (b"x" * 2**20 for _ in range(26))
    assert replica.ask("/webhook", "POST", data=chunks, headers={"X-Gitea-Signature": "0"}).status_code == 413
    time.sleep(3)
    assert replica.events("fleet", commit=unheard) == []
    for _ in range(50):
        assert replica.webhook(json.dumps({"after": "0" * 40}).encode()) == 202
    assert replica.webhook(**{"X-Gitlab-Token": WEBHOOK_SECRET}) == 202
    eventually(lambda: "count" in message_of(replica.tenant("broken"), "Synced"))
    assert (len(replica.events("fleet", commit=unheard)), runs_since(site, before)) == (1, [])


def test_a_commit_to_one_tenant_starts_pulumi_for_no_other(site):
    before = runs(site)
    site.write_tenant("globex", id=2, controlPlane={"labels": {"example.com/a": "b"}}, **BARE)
    site.replica.wait_until("globex", state="Ready", commit=push(site))
    assert runs_since(site, before) == ["globex"]


def test_up_starts_no_pulumi_for_what_the_controller_has_applied(site, tmp_path):
    (tmp_path / "pulumi").write_text(
        f'#!/bin/sh\n[ "$1" = version ] && echo v3.125.0 && exit\ntouch {tmp_path}/ran; exit 1\n'
    )
    (tmp_path / "pulumi").chmod(0o755)
    spied = {"PATH": f"{tmp_path}:{site.env['PATH']}"}
    assert site.tenantry("up", "acme", "globex", env=spied).stdout.count("ready (no changes") == 2
    site.tenantry("drift", "acme", "globex", "--check", env=spied)
    assert "its file changed" in site.tenantry("status", "globex", env=spied).stdout
    assert not (tmp_path / "ran").exists()
    site.tenantry("preview", "globex", env=spied, expect=None)
    assert (tmp_path / "ran").exists()


def test_drift_is_only_reported_until_the_policy_says_to_correct_it(site):
    replica, before = site.replica, runs(site)
    site.admin(
        "PUT",
        "/access/acl",
        path="/pool/tenantry/acme",
        roles="TenantryCCM",
        users="tenantry-acme-ccm@pve",
        delete=1,
    )
    site.management.kubectl("delete", "deployment", "ccm", "-n", "tenantry-acme")
    eventually(lambda: len(message_of(replica.tenant("acme"), "Drifted").splitlines()) == 2)
    found = site.tenantry("drift", "acme", "--check", expect=3).stdout
    assert (
        "lacks role TenantryCCM" in found
        and "tenantry-acme/ccm in the management cluster is missing" in found
    )
    assert (replica.tenant("acme")["state"], runs_since(site, before)) == ("NotReady", [])
    with site.editing() as fleet:
        fleet["runner"]["tenants"] = {"acme": {"drift": "correct"}}
    replica.wait_until("acme", state="Ready", commit=push(site))
    site.tenantry("drift", "acme", "--check")
    assert runs_since(site, before) == ["acme"]


def test_a_fleet_wide_change_stops_at_a_failed_wave_and_goes_on_after_the_retry(site):
    replica, before = site.replica, runs(site)
    for name in ("huge", "broken"):
        (site.fleet / f"tenants/{name}.yaml").unlink()
    with site.editing() as fleet:
        fleet["defaults"]["ntp"] = [site.address(0, 123)]
        fleet["runner"]["canaries"] = ["globex"]
    with site.fault(request="GET /access/permissions", status=502):
        made = push(site)
        assert "failed on globex" in message_of(replica.wait_until("acme", state="Held"), "Synced")
        assert set(runs_since(site, before)) == {"globex"}
    replica.wait_until("acme", state="Ready", commit=made)
    assert runs_since(site, before)[-2:] == ["globex", "acme"]
    assert [each["tenant"] for each in replica.ask("/api/v1/fleet").json()["tenants"]] == ["acme", "globex"]


def test_a_newer_commit_stops_a_run_that_waits_and_a_broken_one_applies_nothing(site):
    replica, good = site.replica, (site.fleet / "tenants/globex.yaml").read_text()
    site.write_tenant("globex", id=2, pools={"metal": {"addresses": [site.address(2, 200)]}}, **BARE)
    replica.wait_for("step-began", commit=push(site), message="updating Rollout nodes")
    site.write_tenant("copy", id=2, **BARE)
    push(site)
    replica.wait_until("copy", state="Failed")
    assert replica.tenant("globex")["state"] == "Applying"
    (site.fleet / "tenants/copy.yaml").unlink()
    (site.fleet / "tenants/globex.yaml").write_text(good)
    view = replica.wait_until("globex", state="Ready", commit=push(site))
    assert [run["outcome"] for run in view["runs"][:2]] == ["succeeded", "stopped"]

    before, fleet = runs(site), (site.fleet / "fleet.yaml").read_text()
    (site.fleet / "fleet.yaml").write_text(f"{fleet}stat: 1\n")
    site.remote.push()
    replica.webhook()
    assert "stat: unknown key" in eventually(lambda: replica.ask("/api/v1/fleet").json()["errors"])[0]
    assert "tenantry_fleet_valid 0.0" in replica.ask("/metrics").text
    (site.fleet / "fleet.yaml").write_text(fleet)
    push(site)
    assert runs_since(site, before) == []


def test_a_run_by_hand_is_not_taken_for_one_that_was_killed(site):
    before = runs(site)
    site.tenantry("up", "--force", "globex")
    assert runs_since(site, before) == []
    assert site.replica.wait_until("globex", state="Ready")["runs"][0]["outcome"] == "succeeded"


def test_a_paused_tenant_waits_and_a_renamed_one_is_orphaned_and_whole(site):
    replica, before, vms = site.replica, runs(site), site.vms("globex")
    with site.editing() as fleet:
        fleet["runner"]["tenants"]["acme"]["paused"] = True
    site.write_tenant("acme", id=1, csi=False, pools={"general": {"labels": {"example.com/a": "b"}}})
    (site.fleet / "tenants/globex.yaml").rename(site.fleet / "tenants/renamed.yaml")
    with site.no_writes():
        push(site)
        replica.wait_until("acme", state="Paused")
        replica.wait_until("globex", state="Orphaned")
        assert "cannot be renamed" in message_of(replica.wait_until("renamed", state="Failed"), "Synced")
        assert "globex: orphaned" in site.tenantry("up", expect=1).stdout
    assert (site.vms("globex").keys(), runs_since(site, before)) == (vms.keys(), ["renamed"])


def test_sigterm_stops_a_run_cleanly_and_the_next_start_remembers_and_finishes_it(site):
    first = site.replica
    with site.editing() as fleet:
        del fleet["runner"]["tenants"]
    made = push(site)
    first.wait_for("step-began", commit=made, tenant="acme")
    history = [run["started"] for run in first.tenant("acme")["runs"]]
    first.stop()
    assert list((site.root / "run/state/.pulumi/locks").rglob("*.json")) == []

    # As if another machine's controller had held the site since, and died in a run.
    record = json.loads((path := site.root / "run/state/.tenantry/acme.json").read_text())
    assert record["writers"] == [socket.gethostname()]
    path.write_text(json.dumps(record | {"writers": ["elsewhere"]}))
    lock = site.root / "run/state/.pulumi/locks/organization/tenantry/acme/other.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    lock.write_text(
        json.dumps({"pid": 7, "username": "ops", "hostname": "elsewhere", "timestamp": history[0]})
    )

    site.replica = Replica(site.root / "second", site.env, f"--repository={site.remote.url}")
    view = site.replica.wait_until("acme", state="Ready", commit=made)
    assert [run["started"] for run in view["runs"][1:]] == history
    assert view["runs"][1]["outcome"] == "stopped"
    assert runs_since(site, 0) == ["acme"]


def test_only_a_marker_destroys_an_orphan(site):
    (site.fleet / "tenants/renamed.yaml").unlink()
    with site.editing() as fleet:
        fleet["runner"]["destroy"] = ["globex"]
    assert "globex: the whole cluster is destroyed" in site.tenantry("preview", "--base=HEAD").stdout
    push(site)
    site.replica.wait_until("globex", state="Destroyed")
    assert [row["poolid"] for row in site.admin("GET", "/pools")] == ["tenantry", "tenantry/acme"]


def test_a_node_that_turns_unhealthy_shows_without_a_run_and_the_alerts_name_real_metrics(site):
    before, cluster = runs(site), site.cluster("acme")
    with site.fault(machine=site.address(1, 10)):
        cluster.kubectl("delete", "node", "acme-general-1")
        view = site.replica.wait_until("acme", state="NotReady")
        metrics = site.replica.ask("/metrics").text
    assert [each["ready"] for each in view["machines"]] == [True, False]
    assert 'tenantry_tenant_condition{site="dc1",status="False",tenant="acme",type="Ready"} 1.0' in metrics
    (group,) = yaml.safe_load((REPOSITORY / "deploy/chart/alerts.yaml").read_text())["groups"]
    used = {name for rule in group["rules"] for name in re.findall(r"tenantry_\w+", rule["expr"])}
    assert used and used <= {*re.findall(r"(?m)^tenantry_\w+", metrics)}
    site.replica.wait_until("acme", state="Ready")
    assert runs_since(site, before) == []


def test_the_chart_is_admitted_as_restricted_and_its_arguments_start_a_controller(site):
    site.management.kubectl("create", "namespace", "own")
    site.management.kubectl("label", "namespace", "own", "pod-security.kubernetes.io/warn=restricted")
    values = f"--set=image=example.com/tenantry,repository={site.remote.url},branch=main,filesSecret=files"
    text = run("helm", "template", "tenantry", REPOSITORY / "deploy/chart", values, env=site.env).stdout
    site.management.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-n=own", "-f=-", given=text)
    deployment = next(each for each in yaml.safe_load_all(text) if each["kind"] == "Deployment")
    _, *arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    with running(site.root / "pod", site.env, *arguments, "--listen=127.0.0.1:0") as standby:
        assert standby.ask("/api/v1/tenants/acme/reconcile", "POST").status_code == 202
        assert [each["held"] for each in standby.ask("/api/v1/fleet").json()["sites"]] == [False]


def test_planted_secrets_appear_in_no_output(site, server):
    token, replica = site.env["PROXMOX_VE_API_TOKEN"].partition("=")[2], site.replica
    site.write_tenant("echo", id=5, **BARE)
    with site.fault(request="GET /access/permissions", message=f"an error that quotes {token}"):
        push(site)
        assert "an error that quotes [secret]" in message_of(
            replica.wait_until("echo", state="Failed"), "Synced"
        )
        replica.wait_for("state", tenant="echo", state="Failed")
        paths = [
            "/",
            "/metrics",
            "/api/v1/fleet",
            *(f"{at}/{name}" for at in ("/tenants", "/api/v1/tenants") for name in ("acme", "echo")),
        ]
        outputs = [replica.ask(path).text for path in paths]
        replica.stop()
    site.tenantry("status", "--json", expect=1)
    files = [*site.root.glob("*/log"), *(site.root / "run/state/.tenantry").glob("*.json")]
    everything = "".join(
        [*outputs, *site.transcript, *(path.read_text() for path in files), json.dumps(server.on_commits)]
    )
    keys = [
        yaml.safe_load(path.read_text())["users"][0]["user"]["client-key-data"][50:110]
        for path in (site.root / "acme.kubeconfig", site.sandbox.folder.kubeconfig)
    ]
    ccm = site.controller_token("acme", "ccm").partition("=")[2]
    planted = [token, ccm, TOKEN, WEBHOOK_SECRET, forge.TOKEN, site.env["PULUMI_CONFIG_PASSPHRASE"], *keys]
    assert [each for each in planted if each in everything] == []
