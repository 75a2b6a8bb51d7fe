"""Under plain `pulumi up`, no runner stands between what the steps say and the terminal."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pulumi
import pytest

from tenantry.clients.waiting import TemporaryError
from tenantry.components import add_on_steps, checks
from tenantry.components.add_on_steps import AddOnSteps
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.add_ons import Stalled
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan.installations import add_on_installations
from tests.support import fleets

PASSWORD = "planted-in-a-url"
SECRET = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"name": "a"},
    "stringData": {"a": {"$secret": "db"}},
}
STALLED = Stalled("Deployment web/web", "has 0 of 1 pods ready", [f"cannot log in with {PASSWORD}"])


@pytest.fixture
def web(tmp_path, monkeypatch):
    """The steps of an add-on whose pod quotes its secret, and what they have said."""
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    grants = {"db": {"env": "DB_PASSWORD", "tenants": ["acme"]}}
    fleet = load_fleet(
        fleets.write(
            tmp_path, {"acme": fleets.ACME | {"addOns": {"web": {"manifests": [SECRET]}}}}, secrets=grants
        )
    )
    tenant, said = fleet.tenant("acme"), []
    monkeypatch.setattr(add_on_steps, "PlainObjects", nullcontext)
    monkeypatch.setattr(
        add_on_steps, "ReleaseHealth", lambda _: SimpleNamespace(stalled=lambda *_: [STALLED])
    )
    monkeypatch.setattr(add_on_steps.releases, "records_of", lambda *_: [])
    monkeypatch.setattr(add_on_steps.secret_rolls, "roll_users", lambda *_: True)
    monkeypatch.setattr(checks, "are_due", lambda: True)
    monkeypatch.setattr(checks, "progress_of", lambda _: said.append)
    monkeypatch.setattr(checks, "checked", lambda _, check, *arguments: check(*arguments))
    monkeypatch.setattr(pulumi.log, "warn", said.append)
    cluster = SimpleNamespace(kubeconfig="", secret_values=SimpleNamespace(plain=list))
    steps = AddOnSteps(SimpleNamespace(tenant=tenant), cluster, list, timeout=0, helm_timeout=0)
    return SimpleNamespace(steps=steps, wanted=add_on_installations(tenant)[0], said=said)


def test_the_warning_of_an_add_on_that_does_not_start_shows_no_secret(web, monkeypatch):
    monkeypatch.setattr(add_on_steps, "_SHORTEST_PAUSE", 0.01)

    async def until_warned():
        while not web.said:
            await asyncio.sleep(0.01)

    async def watch():
        ended = asyncio.ensure_future(until_warned())
        web.steps.watch(web.wanted, SimpleNamespace(id=SimpleNamespace(future=lambda: ended)), [])
        await asyncio.wait_for(ended, 60)

    asyncio.run(watch())
    assert web.said[0].endswith("cannot log in with [secret]")


def test_a_failed_restart_shows_no_secret(web):
    with pytest.raises(TenantryError, match=r"(?s)did not restart.*cannot log in with \[secret\]"):
        web.steps.finishing(web.wanted, object())


@pytest.mark.parametrize("kind", [TemporaryError, TenantryError])
def test_what_the_api_answers_to_a_manifest_shows_no_secret(web, monkeypatch, kind):
    def prepare(*_):
        raise kind(f"the webhook refused {PASSWORD}")

    monkeypatch.setattr(add_on_steps.preparation, "prepare", prepare)
    with pytest.raises(TenantryError, match=r"the webhook refused \[secret\]"):
        web.steps.preparing(web.wanted, [])
