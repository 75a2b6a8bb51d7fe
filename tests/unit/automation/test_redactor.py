"""The secrets that a fleet's redactor knows, and the command line's use of it."""

import base64
import json

import pytest
import yaml

from tenantry.automation import batch, terminal
from tenantry.automation.redaction import Redactor
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import load_fleet

KEY = f"-----BEGIN PRIVATE KEY-----\n{'Ab3d' * 16}\n-----END PRIVATE KEY-----"
PASSPHRASE, LOGIN = "a passphrase in a file", "the-management-token"
KUBECONFIG = {
    "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
    "users": [{"name": "a", "user": {"token": LOGIN}}],
    "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
    "current-context": "a",
}


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    (tmp_path / "passphrase").write_text(PASSPHRASE)
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE_FILE", str(tmp_path / "passphrase"))
    monkeypatch.setenv("MANAGEMENT", json.dumps(KUBECONFIG))
    (tmp_path / "tenants").mkdir()
    settings = {
        "apiVersion": "tenantry/v1",
        "management": {"kubeconfig": {"env": "MANAGEMENT"}},
        "sites": {"dc1": {"kind": "static"}},
    }
    (tmp_path / "fleet.yaml").write_text(yaml.safe_dump(settings))
    return load_fleet(tmp_path)


def test_it_knows_a_passphrase_from_a_file_and_the_management_clusters_token(fleet):
    text = f"{base64.b64encode(PASSPHRASE.encode()).decode()} and Bearer {LOGIN}"
    assert Redactor(fleet)(text) == "[secret] and Bearer [secret]"


def test_a_runs_notes_warnings_and_error_are_redacted_on_the_command_line(fleet, capsys, monkeypatch):
    def work(name, recorder):
        recorder.note(f"saw {PASSPHRASE}")
        recorder.warnings.append(f"saw {LOGIN}")
        raise InputError(f"saw {KEY}")

    monkeypatch.setattr(batch.signal, "signal", lambda *_: None)
    (outcome,) = batch.run_named(["acme"], work, 1, Redactor(fleet))
    assert (outcome.as_json()["error"], outcome.warnings) == ("saw [secret]", ["saw [secret]"])
    assert (type(outcome.error), capsys.readouterr().err) == (InputError, "acme: saw [secret]\n")


def test_no_message_shows_a_key(capsys):
    terminal.say(f"saw {KEY}")
    assert capsys.readouterr().err == "saw [secret]\n"
