"""The controller's web server, and what it posts to a forge, over HTTP and with a fake runner."""

import json

import pytest

from tenantry.automation.controller.webhooks import MOST_BYTES
from tenantry.clients.waiting import TemporaryError
from tests.support import forge
from tests.support.controller import API_TOKEN, WEBHOOK_SECRET, serving
from tests.support.fake_site import kubeconfig_of
from tests.support.simulation import MANAGEMENT_TOKEN, PASSPHRASE, SITE_SECRET, simulating

PATHS = ["/", "/tenants/acme", "/api/v1/fleet", "/api/v1/tenants/acme", "/metrics"]
RECONCILE = "/api/v1/tenants/acme/reconcile"


@pytest.fixture
def sim(tmp_path):
    with simulating(tmp_path) as simulation:
        yield simulation


@pytest.fixture
def api(sim, server_thread):
    """Serves a controller that has applied acme."""
    with serving(server_thread, sim.start("acme").controller) as served:
        sim.take_calls()
        yield served


@pytest.fixture
def github(sim, monkeypatch):
    monkeypatch.setenv("FORGE", forge.TOKEN)
    with forge.serving("github") as server:
        sim.settings["forge"] = {
            "kind": "github",
            "api": server.url,
            "repository": "o/r",
            "token": {"env": "FORGE"},
        }
        yield server


def test_only_the_webhook_and_the_probe_answer_without_the_token(api):
    wrong = ["Bearer é".encode(), "Basic !", f"Bearer {API_TOKEN[:-1]}", f"Other {API_TOKEN}"]
    for login in ({}, *({"Authorization": each} for each in wrong)):
        assert {api.ask(path, headers=login).status_code for path in PATHS} == {401}
        assert api.ask(RECONCILE, "POST", headers=login).status_code == 401
    assert api.ask("/healthz", headers={}).ok
    assert {api.ask(path).status_code for path in PATHS} == {200}
    assert api.ask("/", headers={}, auth=("", API_TOKEN)).ok


def test_without_a_token_it_answers_only_to_its_loopback_address_and_to_no_web_page(sim, server_thread):
    with serving(server_thread, sim.start("acme").controller, token="", secret="") as api:
        assert api.ask("/").ok
        assert api.ask("/", headers={"Host": "example.com"}).status_code == 403
        assert api.ask(RECONCILE, "POST", headers={"Origin": "https://example.com"}).status_code == 403
        assert api.webhook(**{"X-Gitlab-Token": ""}) == 404


def test_a_request_is_queued_and_an_unknown_tenant_is_not_found(sim, api):
    sim.world.hung_nodes.add("acme-cp-1")
    reply = api.ask(RECONCILE, "POST")
    assert (reply.status_code, reply.json()) == (202, {"queued": "acme", "paused": False})
    assert api.ask("/api/v1/tenants/other/reconcile", "POST").status_code == 404
    sim.run(1)
    assert sim.take_calls() == ["up acme"]


def test_the_probe_fails_while_the_supervisor_is_stalled(sim, api):
    sim.clock.advance(61)
    assert api.ask("/healthz").status_code == 503
    sim.run(1)
    assert api.ask("/healthz").status_code == 200


def test_forged_and_oversized_webhooks_cause_no_fetch(sim, api):
    fetches = sim.repository.fetches
    for name in ("X-Hub-Signature-256", "X-Gitea-Signature", "X-Gitlab-Token", "X-Other"):
        assert {api.webhook(**{name: proof}) for proof in ("", "sha256=00", "é")} == {401}
    assert api.webhook(b"x" * (MOST_BYTES + 1)) == 413
    chunks = (b"x" * 2**20 for _ in range(26))
    assert api.ask("/webhook", "POST", data=chunks, headers={"X-Gitea-Signature": "0"}).status_code == 413
    sim.run(60)
    assert sim.repository.fetches == fetches


def test_repeated_webhooks_cause_one_fetch_and_their_bodies_are_ignored(sim, api):
    sim.write_tenant("broken", id=2, count=1)
    commit, fetches = sim.commit(), sim.repository.fetches
    for _ in range(50):
        assert api.webhook(json.dumps({"after": "0" * 40}).encode()) == 202
    assert api.webhook(**{"X-Gitlab-Token": WEBHOOK_SECRET}) == 202
    sim.run(60)
    (replica,) = sim.replicas
    assert "count" in replica.message("broken", "Synced")
    assert (sim.repository.fetches - fetches, len(replica.events("fleet", commit=commit))) == (1, 1)
    assert sim.take_calls() == []
    assert 'tenantry_webhooks_total{outcome="accepted"} 51.0' in api.ask("/metrics").text


def test_the_metrics_follow_the_fleet(sim, api):
    sim.fleet["backups"] = {"folder": "backups", "every": "1d"}
    sim.push()
    sim.world.hung_nodes.add("acme-cp-1")
    sim.run(150)
    sim.fleet["stat"] = 1
    sim.push()
    metrics = api.ask("/metrics").text
    assert 'tenantry_tenant_condition{site="dc1",status="False",tenant="acme",type="Ready"} 1.0' in metrics
    assert 'tenantry_runs_total{action="backup",outcome="succeeded",site="dc1"} 1.0' in metrics
    assert "tenantry_tenant_backup_timestamp_seconds{" in metrics
    assert "tenantry_fleet_valid 0.0" in metrics


def test_a_standby_reports_no_tenant_in_its_metrics(sim, api, server_thread):
    with serving(server_thread, sim.start().controller) as standby:
        metrics = standby.ask("/metrics").text
    assert 'tenantry_site_held{site="dc1"} 0.0' in metrics
    assert 'tenant="acme"' not in metrics and 'tenant="acme"' in api.ask("/metrics").text


def test_each_outcome_is_posted_on_its_commit_once(sim, github):
    sim.write_tenant("huge", id=3, controlPlane={"memory": "999Gi"})
    sim.write_tenant("broken", id=4, count=1)
    sim.settings["intervals"]["retry"] = "1m"
    replica = sim.start()
    sim.write_tenant("acme", id=1)
    first, second = replica.fleet()["commit"], sim.push()
    sim.run(300)
    assert len(replica.outcomes("huge")) > 1
    assert [
        (each["commit"], each["context"], each["state"]) for each in github.on_commits if "state" in each
    ] == [
        (first, "tenantry/huge", "failure"),
        (first, "tenantry/broken", "failure"),
        (second, "tenantry/acme", "success"),
    ]
    comments = [each["body"] for each in github.on_commits if "body" in each]
    assert len(comments) == 2 and "not 999Gi" in comments[0]


def test_planted_secrets_appear_in_no_output(sim, github, server_thread, monkeypatch):
    monkeypatch.setenv("TENANTRY_API_TOKEN", API_TOKEN)
    monkeypatch.setenv("TENANTRY_WEBHOOK_SECRET", WEBHOOK_SECRET)
    quoted = [SITE_SECRET, PASSPHRASE, API_TOKEN, WEBHOOK_SECRET, forge.TOKEN]
    sim.has_passphrase = True
    sim.world.errors["echo"] = TemporaryError(f"an error that quotes {' '.join(quoted)}")
    replica = sim.start("acme", "echo")
    sim.site.error = sim.repository.error = str(sim.world.errors["echo"])
    sim.push()
    sim.sweep()
    assert replica.message("echo", "Synced") == f"an error that quotes{' [secret]' * len(quoted)}"
    with serving(server_thread, replica.controller) as api:
        pages = [api.ask(path).text for path in (*PATHS, "/tenants/echo", "/api/v1/tenants/echo")]
    records = [path.read_text() for path in (sim.root / "state/.tenantry").glob("*.json")]
    assert len(records) == 2
    everything = json.dumps([pages, records, replica.lines, github.on_commits])
    assert [each for each in (*quoted, MANAGEMENT_TOKEN, kubeconfig_of("acme")) if each in everything] == []
