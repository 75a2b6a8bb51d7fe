"""What `status` and `destroy` make of a live tenant whose state or file is absent, broken or behind."""

import json
import os
from dataclasses import replace

import pytest

from tenantry.automation.engine import destruction
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.plan import ledger
from tenantry.sites.state import StoredResource


def status(site, name):
    (view,) = json.loads(site.tenantry("status", name, "--json", expect=1).stdout)["tenants"]
    return view["state"], f"tenantry recover {name}" in view["faults"][0]


def state_with(**outputs):
    secrets = StoredResource("a::b::c::secrets", "tenantry:talos:Secrets", True, outputs=outputs)
    return replace(StoredStack(), resources=[secrets], exists=True)


def test_status_tells_a_lost_state_from_a_new_tenant(live):
    live.write_tenant("initech", id=3)
    assert (status(live, "acme"), status(live, "initech")) == (("StateMissing", True), ("NotCreated", False))
    assert "it is new, or was destroyed" in live.tenantry("status", "initech", expect=1).stdout


def test_status_names_a_state_of_another_cluster_an_outdated_and_an_unreadable_one(live, monkeypatch):
    def unreadable(*_):
        error = TenantryError("It is cut short. Run: tenantry recover acme")
        error.code = "state-unreadable"
        raise error

    recorded = ledger.decode(live.admin("GET", "/pools", poolid="tenantry/acme")[0]["comment"], "acme")
    live.admin("PUT", "/pools", poolid="tenantry/acme", comment=recorded.with_fields(serial=7).encode())
    for stored, state in [
        (lambda *_: state_with(fingerprint="another"), "StateMissing"),
        (lambda *_: state_with(fingerprint=recorded.ca), "StateOutdated"),
        (unreadable, "StateUnreadable"),
    ]:
        monkeypatch.setattr(Runner, "stored", stored)
        assert status(live, "acme") == (state, True)


def test_doctor_names_an_outdated_state_and_judges_no_node_by_it(live, monkeypatch):
    recorded = ledger.decode(live.admin("GET", "/pools", poolid="tenantry/acme")[0]["comment"], "acme")
    monkeypatch.setattr(Runner, "stored", lambda *_: state_with(fingerprint=recorded.ca))
    found = {code: text for _, code, text in live.findings("doctor", "acme", expect=1)}
    assert "tenantry recover acme" in found["state-outdated"]


def test_status_does_not_fail_for_a_tenant_that_was_never_made_and_has_lost_its_file(live, tmp_path):
    env = {"PULUMI_BACKEND_URL": f"file://{tmp_path}/state"}
    live.write_tenant("initech", id=3, controlPlane={"memory": "900Gi"})
    live.tenantry("up", "initech", expect=1, env=env)
    (live.fleet / "tenants/initech.yaml").unlink()
    assert "Forgotten" in live.tenantry("status", "initech", env=env).stdout


@pytest.mark.parametrize("text", [None, "id: [", "{id: 9, site: nowhere}"], ids=["gone", "broken", "no site"])
def test_destroy_finds_a_tenant_without_a_valid_file_on_its_site(live, monkeypatch, text):
    file, destroyed = live.fleet / "tenants/globex.yaml", []
    file.write_text(text) if text else file.unlink()
    monkeypatch.setattr(destruction, "destroy", lambda _, tenant, *__, **___: destroyed.append(tenant.spec))
    assert "globex: destroyed" in live.tenantry("destroy", "globex", "--yes").stdout
    assert [(each.site, each.id) for each in destroyed] == [("dc1", 2)]


def test_destroy_refuses_an_unknown_name_and_an_orphan_without_a_state(live):
    (live.fleet / "tenants/globex.yaml").unlink()
    with live.no_writes():
        assert "did you mean 'acme'" in live.tenantry("destroy", "acmee", "--yes", expect=2).stderr
        assert "tenantry recover globex" in live.tenantry("destroy", "globex", "--yes", expect=1).stderr
        with live.fault(request="GET /pools", status=403):
            assert "cannot be read" in live.tenantry("destroy", "globex", "--yes", expect=1).stderr


def test_destroy_redacts_the_fleets_own_secrets(live, monkeypatch):
    def destroy(*_, **__):
        raise TenantryError(f"saw {os.environ['PULUMI_CONFIG_PASSPHRASE']}")

    monkeypatch.setattr(destruction, "destroy", destroy)
    assert "globex: saw [secret]" in live.tenantry("destroy", "globex", "--yes", expect=1).stderr
