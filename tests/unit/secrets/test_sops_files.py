"""Opening a tenant's SOPS file, with the real `sops` and `age-keygen`."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tenantry.clients import sops
from tenantry.fleet.document import parse
from tenantry.fleet.errors import FileError, InputError, TenantryError
from tests.support.sops_files import AgeKey

SECRETS = {"db": "hunter2-hunter2", "key": "line one\nzwölf: {{ two }}\n", "pin": "012345"}
NEVER_DIALLED = "http://127.0.0.1:1"


@pytest.fixture(scope="module")
def encrypted(key):
    return key.encrypt("# a comment\n" + yaml.safe_dump({"tenant": "acme", **SECRETS}))


def opened(text, key, tenant="acme"):
    raw = text if isinstance(text, bytes) else text.encode()
    return sops.decrypt(parse(Path("secrets/acme.yaml"), raw), tenant, key.text)


def refusal(data, key, tenant="acme"):
    with pytest.raises(FileError) as caught:
        opened(data if isinstance(data, str) else yaml.safe_dump(data, sort_keys=False), key, tenant)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


def loaded(text):
    return parse(Path("a"), text.encode()).data


@pytest.fixture
def no_process(monkeypatch, encrypted):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("sops was started"))


def test_it_opens_however_it_and_its_key_were_saved(encrypted, key):
    assert opened(encrypted, key) == SECRETS
    from_windows = AgeKey(key.text.replace("\n", "\r\n"))
    assert opened(encrypted.replace("\n", "\r\n").encode("utf-8-sig"), from_windows) == SECRETS


def test_a_copy_is_of_no_use_to_another_tenant(encrypted, key):
    assert "made for another tenant" in refusal(encrypted, key, "evil")
    assert "tenant: is not encrypted" in refusal(loaded(encrypted) | {"tenant": "evil"}, key, "evil")
    without = {name: value for name, value in loaded(encrypted).items() if name != "tenant"}
    assert "names no tenant" in refusal(without, key, "evil")


def test_a_value_that_spells_another_tenants_name_cannot_be_passed_off_as_the_owner(key):
    data = loaded(key.encrypt({"tenant": "acme", "user": "evil"}))
    assert "changed without `sops`" in refusal(data | {"tenant": data["user"]}, key, "evil")


def test_a_value_cannot_be_moved_into_another_tenants_file(encrypted, key):
    own = loaded(key.encrypt({"tenant": "evil", "db": "mine"}))
    assert "changed without `sops`" in refusal(own | {"db": loaded(encrypted)["db"]}, key, "evil")


def test_a_value_that_was_taken_out_breaks_the_mac(encrypted, key):
    data = {name: value for name, value in loaded(encrypted).items() if name != "pin"}
    assert "changed without `sops`" in refusal(data, key)


def test_only_the_fleets_key_is_tried(encrypted, key, monkeypatch, tmp_path):
    (tmp_path / "keys.txt").write_text(key.text)
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(tmp_path / "keys.txt"))
    assert "`sops.ageKey` names does not open it" in refusal(encrypted, AgeKey.new())


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("hc_vault", [{"vault_address": NEVER_DIALLED, "engine_path": "a", "key_name": "b", "enc": "c"}]),
        ("azure_kv", [{"vault_url": NEVER_DIALLED}]),
        *((field, [{"enc": "a"}]) for field in ("kms", "gcp_kms", "hckms", "pgp", "of_a_later_version")),
        ("key_groups", [{"hc_vault": [{"vault_address": NEVER_DIALLED}]}]),
        ("shamir_threshold", "2"),
        ("mac_only_encrypted", True),
        ("age", []),
        ("age", [{"recipient": ["a"], "enc": "b"}]),
    ],
)
def test_hostile_metadata_is_refused_before_sops_starts(encrypted, key, no_process, field, value):
    data = loaded(encrypted)
    assert f"sops.{field}: " in refusal(data | {"sops": data["sops"] | {field: value}}, key)


def test_the_empty_lists_of_an_earlier_sops_are_accepted(encrypted, key):
    data = loaded(encrypted)
    data["sops"] |= {"kms": [], "pgp": [], "hc_vault": None}
    assert opened(json.dumps(data), key) == SECRETS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({"db": "hunter2"}, ["--encrypted-regex", "^tenant$"], "change any secret that it has in clear"),
        ({"db_unencrypted": "hunter2"}, [], ":1: db_unencrypted: is not encrypted, because of its key's end"),
        ({"db": {"password": "hunter2"}}, [], "db: a secret is one text"),
        ({"db": 1234}, [], "db: is not text; put it in quotes"),
        ({"db": ""}, [], "db: is empty"),
        ({"d b": "hunter2"}, [], "this key is not a name"),
    ],
)
def test_what_sops_would_not_keep_secret_or_as_written_is_refused(key, content, options, message):
    assert message in refusal(key.encrypt({"tenant": "acme", **content}, *options), key)


def test_a_mac_of_the_encrypted_values_only_is_refused_even_if_the_file_hides_that(key, tmp_path):
    (config := tmp_path / "config").write_text("creation_rules: [{mac_only_encrypted: true}]")
    data = loaded(key.encrypt({"tenant": "acme", **SECRETS}, config=config))
    assert "the MAC must cover every value" in refusal(data, key)
    del data["sops"]["mac_only_encrypted"]
    assert "changed without `sops`" in refusal(data, key)


@pytest.mark.parametrize("text", ["", "[a]", "tenant: acme\ndb: hunter2", "sops: hunter2"])
def test_a_file_in_clear_is_refused(key, no_process, text):
    assert "this is not a SOPS file" in refusal(text, key)


def test_bytes_that_are_no_text_are_refused_and_not_mangled(key):
    message = refusal(key.encrypt({"tenant": "acme", "keystore": b"\xfe\xed\xfe\xed"}), key)
    assert ":1: keystore: is not text; store it in base64" in message


@pytest.mark.parametrize(
    ("content", "option", "rule"),
    [
        ({"kind": "Secret", "stringData": {"db": "hunter2"}}, "encrypted-regex", "^(data|stringData)$"),
        ({"tenant": "acme", "db": "hunter2"}, "encrypted-regex", "^(tenant|db)$"),
        ({"db_secret": "hunter2"}, "encrypted-suffix", "_secret"),
        ({"tenant": "acme", "db": "hunter2"}, "unencrypted-suffix", "b"),
    ],
)
def test_nobody_is_sent_to_edit_a_file_that_would_keep_a_new_value_in_clear(key, content, option, rule):
    message = refusal(key.encrypt(content, f"--{option}", rule), key)
    assert f"sops.{option.replace('-', '_')}: " in message
    assert ("make the file anew" in message, "sops edit" in message) == (True, False)


@pytest.mark.parametrize("text", ["/run/secrets/age-key.txt", "# public key: age1qqq\nage1qqq"])
def test_a_fleets_key_that_is_none_is_not_blamed_on_the_tenant(encrypted, text):
    with pytest.raises(InputError, match=r"`sops\.ageKey` in fleet\.yaml names no private key") as caught:
        opened(encrypted, AgeKey(text))
    assert text not in str(caught.value)


def test_a_line_that_was_added_in_clear_can_be_taken_out_again(encrypted, key):
    assert "take this line out" in refusal(f"extra: hunter2\n{encrypted}", key)
    assert opened(encrypted, key) == SECRETS


def test_a_killed_sops_is_run_again(key, monkeypatch):
    text = key.encrypt({"tenant": "acme", **SECRETS})
    with monkeypatch.context() as patched:
        patched.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], -9, ""))
        with pytest.raises(TenantryError, match="stopped by signal 9"):
            opened(text, key)
    assert opened(text, key) == SECRETS
