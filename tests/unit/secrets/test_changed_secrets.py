"""The controller notices a changed secret, also without a commit, and records nothing to guess it by."""

import pytest

from tenantry.automation import grant_digests
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.values import SecretRef
from tests.support import fleets
from tests.support.simulation import simulating


@pytest.fixture
def sim(tmp_path):
    with simulating(tmp_path) as simulation:
        yield simulation


def test_a_changed_grant_runs_the_tenants_that_use_it_and_no_other(sim, tmp_path):
    (file := tmp_path / "harbor").write_text("one")
    sim.settings["intervals"]["git"] = "1m"
    sim.fleet["secrets"] = {"harbor": {"file": str(file), "tenants": "all"}}
    sim.write_tenant(
        "acme", id=9, registries={"a.example": {"username": "a", "password": {"$secret": "harbor"}}}
    )
    replica = sim.start("globex")
    assert sim.take_calls() == ["up acme", "up globex"]
    file.write_text("two")
    sim.run(200)
    assert sim.take_calls() == ["up acme"]
    replica.stop()
    sim.start()
    sim.run(200)
    assert sim.take_calls() == []


def test_a_digest_cannot_be_made_without_one_of_the_runners_credentials(tmp_path, monkeypatch):
    fleet = load_fleet(fleets.write(tmp_path))

    def digest(passphrase):
        monkeypatch.setenv("PASSPHRASE", passphrase)
        return grant_digests.digests_of({"a": "hunter2"}, fleet, SecretRef(env="PASSPHRASE"))

    monkeypatch.setenv("MANAGEMENT_KUBECONFIG", "a/path/is/no/secret")
    monkeypatch.delenv("DC1_TOKEN", raising=False)
    assert digest("one") == digest("one") != digest("two")
    # With none, it takes a key that no other process has.
    without = digest("")
    monkeypatch.setattr(grant_digests, "_KEY_OF_THIS_PROCESS", b"another")
    assert digest("") != without
