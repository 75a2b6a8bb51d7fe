"""Which secrets a tenant may refer to, and what it then gets."""

import pytest

from tenantry.automation.engine import variables
from tenantry.automation.pull_requests.branches import base_of, proposal_of
from tenantry.automation.redaction import Redactor
from tenantry.clients import tenant_secrets
from tenantry.fleet.errors import FileError, InputError
from tenantry.fleet.loading.file_warnings import find_warnings
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets, sops_files
from tests.support.forge import commit

HARBOR, DB = {"$secret": "harbor"}, {"$secret": "db"}
GRANTS = {"secrets": {"harbor": {"env": "HARBOR", "tenants": ["acme"]}}}
BOTH = GRANTS | sops_files.SETTINGS
CHART = {"repository": "private", "chart": "app", "version": "1.0.0"}
PRIVATE = {
    "chartRepositories": {"private": {"url": "https://a.example", "username": "a", "password": HARBOR}}
}


def in_a_patch(value):
    return {"patches": [{"machine": {"env": {"A": value}}}]}


def in_a_manifest(**fields):
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, **fields}
    return {"addOns": {"app": {"manifests": [manifest]}}}


def loaded(folder, acme, top=GRANTS, **others):
    tenants = {"acme": fleets.ACME | acme}
    tenants |= {name: {"id": n, "site": "dc1", **each} for n, (name, each) in enumerate(others.items(), 2)}
    return load_fleet(fleets.write(folder, tenants, **top))


def faults(fleet, name="acme"):
    return [f"{each.file.name}: {each.field}: {each.message}" for each in fleet.findings_for(name)]


@pytest.mark.parametrize(
    ("fields", "top", "place"),
    [
        (in_a_patch(HARBOR), {}, "evil.yaml: patches[0].machine.env.A"),
        ({"pools": {"values": in_a_patch(HARBOR)}}, {}, "evil.yaml: pools.values.patches[0].machine.env.A"),
        ({"controlPlane": in_a_patch(HARBOR)}, {}, "evil.yaml: controlPlane.patches[0].machine.env.A"),
        (in_a_manifest(stringData={"a": HARBOR}), {}, "evil.yaml: addOns.app.manifests[0].stringData.a"),
        ({"cni": "cilium", "cilium": {"values": {"a": [HARBOR]}}}, {}, "evil.yaml: cilium.values.a[0]"),
        (
            {"registries": {"a.example": {"username": "a", "password": HARBOR}}},
            {},
            "evil.yaml: registries.a.example.password",
        ),
        ({"addOns": {"app": CHART}}, PRIVATE, "fleet.yaml: chartRepositories.private.password"),
        ({}, {"defaults": in_a_patch(HARBOR)}, "fleet.yaml: defaults.patches[0].machine.env.A"),
    ],
)
def test_only_a_tenant_with_the_grant_gets_the_secret(tmp_path, monkeypatch, fields, top, place):
    monkeypatch.setenv("HARBOR", "hunter2")
    fleet = loaded(tmp_path, fields, GRANTS | top, evil=fields)
    assert tenant_secrets.values_of(fleet.tenant("acme")) == {"harbor": "hunter2"}
    (fault,) = faults(fleet, "evil")
    assert fault.startswith(f"{place}: fleet.yaml does not grant harbor to evil")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (in_a_patch({"$secret": "harbour"}), "did you mean 'harbor'?"),
        (in_a_patch(DB), "secrets/acme.yaml, which is read once fleet.yaml has `sops.ageKey`"),
        (in_a_patch({"$secret": ["harbor"]}), "$secret takes a name"),
        (in_a_patch(HARBOR | {"key": "a"}), "remove the keys beside it"),
        ({"patches": [HARBOR]}, "not for a mapping"),
        ({"cni": "cilium", "cilium": {"values": HARBOR}}, "not for a mapping"),
        ({"patches": [{"kind": HARBOR}]}, "cannot be kept secret"),
        (in_a_manifest(metadata={"name": HARBOR}), "cannot be kept secret"),
    ],
)
def test_a_reference_that_cannot_work_is_refused(tmp_path, fields, message):
    assert [each for each in faults(loaded(tmp_path, fields)) if message in each]


def test_a_tenant_cannot_read_the_runners_environment(tmp_path):
    tenant = loaded(tmp_path, {"cni": "cilium", "cilium": {"values": {"a": {"env": "HOME"}}}}).tenant("acme")
    assert tenant_secrets.values_of(tenant) == {}


@pytest.mark.parametrize(
    "variable", ["DC1_TOKEN", "PROXMOX_VE_API_TOKEN", "PULUMI_CONFIG_PASSPHRASE", sops_files.KEY_VARIABLE]
)
def test_the_runners_own_credentials_cannot_be_granted(tmp_path, variable):
    with pytest.raises(FileError, match=rf"secrets\.a: the variable {variable} is the runner's own"):
        loaded(tmp_path, {}, {"secrets": {"a": {"env": variable, "tenants": "all"}}, **sops_files.SETTINGS})


@pytest.mark.parametrize(
    ("saved", "value"),
    [("\ufeffhunter2\r\n", "hunter2"), ("one\r\ntwo\r\n", "one\ntwo\n"), ("one\ntwo", "one\ntwo\n")],
)
def test_a_granted_file_gives_the_same_secret_however_it_was_saved(tmp_path, saved, value):
    (tmp_path / "harbor").write_bytes(saved.encode())
    fleet = loaded(
        tmp_path, in_a_patch(HARBOR), {"secrets": {"harbor": {"file": "harbor", "tenants": "all"}}}
    )
    assert tenant_secrets.values_of(fleet.tenant("acme")) == {"harbor": value}


def test_a_secret_that_is_not_set_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("HARBOR", raising=False)
    with pytest.raises(InputError, match="Cannot read the secret harbor from the variable HARBOR"):
        tenant_secrets.values_of(loaded(tmp_path, in_a_patch(HARBOR)).tenant("acme"))


def test_a_tenants_own_file_serves_it_alone(tmp_path, fleets_key):
    text = fleets_key.encrypt({"tenant": "acme", "db": "hunter2-hunter2", "unused": "a"})
    for name in ("acme", "copier"):
        sops_files.write(tmp_path, name, text)
    fleet = loaded(tmp_path, in_a_patch(DB), BOTH, copier=in_a_patch(DB), other=in_a_patch(DB))
    assert tenant_secrets.values_of(fleet.tenant("acme")) == {"db": "hunter2-hunter2"}
    assert "other has no secret db" in faults(fleet, "other")[0]
    with pytest.raises(FileError, match=r"secrets/copier\.yaml:1: it was made for another tenant"):
        tenant_secrets.values_of(fleet.tenant("copier"))


def test_a_tenants_file_cannot_stand_in_for_a_grant(tmp_path, key):
    sops_files.write(tmp_path, "acme", key.encrypt({"tenant": "acme", "harbor": "mine"}))
    (fault,) = faults(loaded(tmp_path, in_a_patch(HARBOR), BOTH))
    assert "both granted by fleet.yaml and a key of secrets/acme.yaml" in fault


def test_a_faulty_file_blocks_its_tenant_alone_and_only_once_the_fleet_has_a_key(tmp_path):
    sops_files.write(tmp_path, "acme", "db: hunter2")
    assert loaded(tmp_path, {}).findings == {}
    fleet = loaded(tmp_path, {}, BOTH, other={})
    assert (list(fleet.tenants), "this is not a SOPS file" in faults(fleet)[0]) == (["other"], True)


def test_what_would_have_no_effect_is_warned_of(tmp_path):
    sops_files.write(tmp_path, "acme.sops", "")
    grants = {"secrets": {"harbor": {"env": "HARBOR", "tenants": ["acme", "acne"]}}}
    fleet = loaded(tmp_path, in_a_manifest(data={"a": HARBOR}), BOTH | grants)
    misspelt, unread, unencoded = map(str, find_warnings(fleet))
    assert "secrets.harbor.tenants[1]: there is no tenant file acne.yaml" in misspelt
    assert "acme.sops.yaml:1: this is not read" in unread
    assert "use `stringData`" in unencoded


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ({"secrets": {"a": {"env": "A", "tenants": ["all"]}}}, "write `tenants: all`"),
        (
            sops_files.SETTINGS | {"backups": sops_files.SETTINGS["sops"]},
            "backups.ageKey: this is the key of",
        ),
    ],
)
def test_a_likely_slip_in_the_fleets_file_is_warned_of(tmp_path, top, message):
    (warning,) = find_warnings(loaded(tmp_path, {}, top))
    assert message in str(warning)


def test_a_tenants_process_gets_only_the_variables_of_the_secrets_that_it_uses(tmp_path, key):
    sops_files.write(tmp_path, "globex", key.encrypt({"tenant": "globex", "db": "a"}))
    grants = {"harbor": {"env": "HARBOR", "tenants": "all"}, "unused": {"env": "UNUSED", "tenants": "all"}}
    fleet = loaded(tmp_path, in_a_patch(HARBOR), BOTH | {"secrets": grants}, globex=in_a_patch(DB))

    def given(tenant):
        return {"HARBOR", "UNUSED", sops_files.KEY_VARIABLE} - variables.withheld(fleet, tenant).keys()

    assert given(fleet.tenant("acme")) == {"HARBOR"}
    assert given(fleet.tenant("globex")) == {sops_files.KEY_VARIABLE}
    assert given(None) == set()


def test_granted_secrets_and_the_age_key_are_redacted(tmp_path, monkeypatch, fleets_key):
    monkeypatch.setenv("HARBOR", "hunter2-hunter2")
    monkeypatch.setenv("USER_NAME", "acme")
    grants = {"secrets": GRANTS["secrets"] | {"user": {"env": "USER_NAME", "tenants": []}}}
    shown = Redactor(loaded(tmp_path, {}, BOTH | grants))(
        f"acme hunter2-hunter2 {fleets_key.text.split()[-1]}"
    )
    assert shown == "acme [secret] [secret]"


def test_a_pull_request_takes_grants_from_its_base_and_reads_no_secret(tmp_path, monkeypatch, fleets_key):
    monkeypatch.setenv("HARBOR", "hunter2")
    stacks = tmp_path / "repository/stacks"
    sops_files.write(stacks, "acme", fleets_key.encrypt({"tenant": "acme", "db": "one"}))
    acme = in_a_patch(DB) | {"controlPlane": in_a_patch(HARBOR)}
    loaded(stacks, acme, BOTH, evil={})
    commit(stacks.parent)
    sops_files.write(stacks, "acme", fleets_key.encrypt({"tenant": "acme", "db": "two"}))
    theirs = {"secrets": {"harbor": {"env": "HOME", "tenants": "all"}}, "sops": {"ageKey": {"env": "PATH"}}}
    loaded(stacks, acme, theirs, evil=in_a_patch(HARBOR))

    made = proposal_of(base_of(stacks, "main", tmp_path / "scratch"), None, tmp_path / "scratch")
    assert (made.affected, made.not_previewed, made.ignored) == (["acme"], ["evil"], ("secrets", "sops"))
    tenant = made.guarded.tenant("acme")
    assert tenant_secrets.values_of(tenant) == {}
    assert {"HARBOR", sops_files.KEY_VARIABLE} <= variables.withheld(made.guarded, tenant).keys()


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "VAULT_ADDR", "PULUMI_CONFIG_PASSPHRASE_FILE"])
def test_a_variable_that_leads_to_the_state_cannot_be_granted(tmp_path, variable):
    """Every run that does not use a grant is denied its variable."""
    with pytest.raises(FileError, match=f"the variable {variable} is the runner's own"):
        loaded(tmp_path, {}, {"secrets": {"a": {"env": variable, "tenants": "all"}}})


def test_a_secret_that_cannot_be_read_leaves_the_others_concealed(tmp_path, monkeypatch, fleets_key):
    monkeypatch.delenv("HARBOR", raising=False)
    sops_files.write(tmp_path, "acme", fleets_key.encrypt({"tenant": "acme", "db": "hunter2-hunter2"}))
    tenant = loaded(tmp_path, in_a_patch(DB) | {"controlPlane": in_a_patch(HARBOR)}, BOTH).tenant("acme")
    _, errors = tenant_secrets.read(tenant)
    assert tenant_secrets.concealer_of(tenant)("a hunter2-hunter2") == "a [secret]"
    assert ["the secret harbor" in str(each) for each in errors] == [True]
