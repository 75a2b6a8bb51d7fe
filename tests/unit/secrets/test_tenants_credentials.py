"""On a site with a credential for each tenant, no tenant, grant or branch gets another's."""

from types import SimpleNamespace

import pytest

from tenantry.automation.engine import variables
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.pull_requests.branches import base_of, proposal_of
from tenantry.automation.reconcile.desired import DesiredFleet
from tenantry.automation.redaction import Redactor
from tenantry.clients import secrets, site_environment
from tenantry.fleet.errors import FileError, InputError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.values import SecretRef
from tests.support import fleets
from tests.support.forge import commit

BY_NAME, BY_ID = {"env": "HC_{tenant}"}, {"file": "tokens/{id}"}
TOKENS = {"HC_ACME": "a" * 64, "HC_BIG_CO": "b" * 64, "HC_FORMER": "c" * 64}
BACKEND = Backend("file:///nonexistent", None)


@pytest.fixture(autouse=True)
def tokens(monkeypatch):
    for name, value in TOKENS.items():
        monkeypatch.setenv(name, value)


def loaded(folder, token=BY_NAME, ids=None, grants=None, **top):
    site = {"kind": "hetzner", "endpoint": "http://127.0.0.1:1/v1", "locations": ["fsn1"], "token": token}
    files = {
        name: {"id": number, "site": "dc1"} for name, number in (ids or {"acme": 1, "big-co": 2}).items()
    }
    return load_fleet(fleets.write(folder, files, sites={"dc1": site | {"tenants": grants or {}}}, **top))


def test_a_run_gets_its_own_token_and_not_even_that_of_a_tenant_without_a_file(tmp_path):
    fleet = loaded(tmp_path)
    tenant = fleet.tenant("big-co")
    wanted = {**variables.withheld(fleet, tenant), **variables.for_tenant(fleet, tenant, BACKEND)}
    given = {**TOKENS, **secrets.resolve_all(wanted)}
    assert {name for name, value in given.items() if value in TOKENS.values()} == {
        "HC_BIG_CO",
        "HCLOUD_TOKEN",
    }
    assert given["HCLOUD_TOKEN"] == TOKENS["HC_BIG_CO"]
    assert TOKENS.keys() <= variables.withheld(fleet).keys()


def test_the_token_that_env_left_in_the_shell_reaches_no_run_on_another_site(tmp_path):
    elsewhere = fleets.tenant(tmp_path / "proxmox")
    assert variables.withheld(loaded(tmp_path / "hetzner"), elsewhere)["HCLOUD_TOKEN"] is None


def test_a_shell_that_is_set_for_one_tenant_cannot_run_another(tmp_path, monkeypatch):
    fleet = loaded(tmp_path)
    for name, value in secrets.resolve_all(
        variables.for_tenant(fleet, fleet.tenant("acme"), BACKEND)
    ).items():
        monkeypatch.setenv(name, value)
    site_environment.check(fleet.tenant("acme"), "")
    with pytest.raises(InputError, match="HCLOUD_TOKEN"):
        site_environment.check(fleet.tenant("big-co"), "")


def test_every_token_that_the_process_can_read_is_redacted(tmp_path):
    assert Redactor(loaded(tmp_path))(" ".join(TOKENS.values())) == "[secret] [secret] [secret]"
    (tmp_path / "[a]/tokens").mkdir(parents=True)
    (tmp_path / "[a]/tokens/9").write_text(f"{'d' * 64}\r\n")
    assert Redactor(loaded(tmp_path / "[a]", BY_ID))("d" * 64) == "[secret]"


@pytest.mark.parametrize(
    ("token", "grant"), [(BY_NAME, {"env": "HC_NOT_YET"}), (BY_ID, {"file": "files/../tokens/200"})]
)
def test_no_place_that_could_be_a_tenants_can_be_granted(tmp_path, token, grant):
    with pytest.raises(FileError, match="is the runner's own"):
        loaded(tmp_path, token, secrets={"a": grant | {"tenants": "all"}})


@pytest.mark.parametrize(
    ("token", "top", "problem"),
    [
        ({"env": "HC_ALL"}, {}, "each tenant needs its own"),
        ({"env": "{tenant}"}, {}, "with a fixed start"),
        ({"file": "{tenant}/{name}"}, {}, "are filled in"),
        ({"env": "HCLOUD_{tenant}"}, {}, "HCLOUD_ENDPOINT has another use"),
        ({"env": "PULUMI_{tenant}"}, {}, "has another use"),
        ({"file": "keys/{tenant}"}, {"state": {"passphrase": {"file": "keys/state"}}}, "has another use"),
    ],
)
def test_no_name_can_lead_a_tenant_to_another_secret(tmp_path, token, top, problem):
    with pytest.raises(FileError, match=problem):
        loaded(tmp_path, token, **top)


def test_a_changed_token_runs_its_tenant_without_a_wave_and_no_other(tmp_path, monkeypatch):
    runner = SimpleNamespace(fleet=loaded(tmp_path), backend=BACKEND)
    before = DesiredFleet(runner, "")
    assert not before.has_stale_secrets
    monkeypatch.setenv("HC_ACME", "e" * 64)
    after = DesiredFleet(runner, "")
    assert before.has_stale_secrets
    assert before.inputs_of("acme").own != after.inputs_of("acme").own
    assert before.inputs_of("acme").whole != after.inputs_of("acme").whole
    assert (before.inputs_of("big-co"), before.fleet_digest) == (
        after.inputs_of("big-co"),
        after.fleet_digest,
    )


def proposed(tmp_path):
    return proposal_of(base_of(tmp_path / "repository/stacks", "main", tmp_path / "x"), None, tmp_path / "x")


def test_a_branch_that_takes_a_tenants_id_is_not_previewed_with_its_token(tmp_path):
    stacks = tmp_path / "repository/stacks"
    loaded(stacks, BY_ID)
    commit(stacks.parent)
    (stacks / "tenants/acme.yaml").unlink()
    loaded(stacks, BY_ID, {"big-co": 1, "newcomer": 3})
    made = proposed(tmp_path)
    assert made.affected == ["newcomer"]
    (error,) = made.errors
    assert error.file.name == "big-co.yaml"
    assert "would give big-co the credential of acme" in error.message


def test_a_branch_chooses_no_token_but_may_change_the_rest_of_a_grant(tmp_path):
    stacks = tmp_path / "repository/stacks"
    loaded(stacks, grants={"acme": {"token": {"env": "OWN"}}})
    commit(stacks.parent)
    loaded(stacks, {"env": "OTHER_{id}"}, grants={"big-co": {"token": {"env": "OWN"}, "quota": {"cpu": 7}}})
    made = proposed(tmp_path)
    site = made.guarded.sites["dc1"]
    assert [site.token_of("acme", 1), site.token_of("big-co", 2)] == [
        SecretRef(env="OWN"),
        SecretRef(env="HC_BIG_CO"),
    ]
    assert site.quota_of("big-co").cpu == 7
    assert {*made.ignored} == {f"sites.dc1.{each}token" for each in ("", "tenants.acme.", "tenants.big-co.")}


def test_a_zones_credential_reaches_the_provider_from_a_file_or_a_variable(tmp_path):
    (tmp_path / "zone").write_text("secret")
    places = {"a.example.com": {"file": "zone"}, "b.example.com": {"env": "ZONE"}}
    fleet = loaded(
        tmp_path, dnsZones={name: {"kind": "cloudflare", "token": each} for name, each in places.items()}
    )
    tenant, zone = fleet.tenant("acme"), fleet.file.dns_zones["a.example.com"]
    wanted = {**variables.withheld(fleet, tenant), **variables.for_tenant(fleet, tenant, BACKEND)}
    assert secrets.resolve_all(wanted)[zone.variable("a.example.com")] == "secret"
    assert "ZONE" not in wanted
