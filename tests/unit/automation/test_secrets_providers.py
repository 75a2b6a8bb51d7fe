"""`state.secretsProvider`, short of running Pulumi. A journey does the same with a real Vault."""

from pathlib import Path

import pytest
import yaml
from pulumi import automation

from tenantry.automation.engine import variables
from tenantry.automation.engine.state import passphrases, secrets_providers
from tenantry.automation.engine.state.backend import KEY_URL_VARIABLE, Backend, backend_of
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients import stack_settings
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.backups import Backups
from tenantry.fleet.schema.state import State
from tenantry.fleet.schema.values import SecretRef
from tenantry.toolchain import tools
from tests.support import fleets
from tests.support.site import in_process, run

VAULT = "hashivault://tenantry"
KMS = "awskms://alias/fleet?region=eu-west-1&awssdk=v2"


def fleet_with(folder, **state):
    return load_fleet(fleets.write(folder / "stacks", state={"backend": "file://state", **state}))


@pytest.mark.parametrize(
    "url",
    [
        VAULT,
        KMS,
        "awskms:///arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab",
        "azurekeyvault://fleet.vault.azure.net/keys/state",
        "gcpkms://projects/p/locations/l/keyRings/r/cryptoKeys/k",
    ],
)
def test_a_keys_url_takes_the_place_of_a_passphrase(tmp_path, url):
    backend = backend_of(fleet_with(tmp_path, secretsProvider=url))
    assert (backend.key_url, backend.passphrase) == (url, None)
    script = "\n".join([*variables.as_exports(backend.variables()), f'printf %s "${KEY_URL_VARIABLE}"'])
    assert run("sh", "-c", script).stdout == url


@pytest.mark.parametrize("name", ["default", "passphrase"])
def test_the_other_providers_need_a_passphrase(tmp_path, name):
    with pytest.raises(InputError, match="needs a passphrase"):
        backend_of(fleet_with(tmp_path, secretsProvider=name))


@pytest.mark.parametrize("text", ["vault://tenantry", "hashivault", "hashivault://", "hashivault://a b"])
def test_what_pulumi_would_refuse_is_refused_by_line(tmp_path, text):
    with pytest.raises(InputError, match=r"fleet\.yaml:\d+: .*starts with hashivault://"):
        fleet_with(tmp_path, secretsProvider=text)


def test_pulumi_cloud_would_ignore_a_passphrase_provider(tmp_path):
    with pytest.raises(InputError, match="cannot be `passphrase`"):
        backend_of(fleet_with(tmp_path, backend="https://cloud.example", secretsProvider="passphrase"))


def test_backups_need_a_key_of_their_own():
    state, key = State.model_validate({"secretsProvider": VAULT}), {"env": "KEY"}
    assert "backups.ageKey" in state.backups_problem(Backups())
    assert state.backups_problem(Backups.model_validate({"ageKey": key})) is None
    assert state.backups_problem(Backups.model_validate({"passphrase": key})) is None
    assert State().backups_problem(Backups()) is None


def stack_under(provider):
    is_url = "://" in provider
    stored = {"type": "cloud", "state": {"url": provider}} if is_url else {"type": provider}
    return StoredStack.of({"secrets_providers": stored if provider else None})


@pytest.mark.parametrize(
    ("present", "wanted", "warning"),
    [
        ("", VAULT, None),
        (VAULT, VAULT, None),
        ("passphrase", None, None),
        ("passphrase", VAULT, f"with a passphrase; `up` encrypts it again, with {VAULT}"),
        (KMS, VAULT, f"with {KMS}; `up` encrypts it again, with {VAULT}"),
        (VAULT, None, f"with {VAULT}; `up` encrypts it again, with a passphrase"),
    ],
)
def test_a_move_is_announced(tmp_path, present, wanted, warning):
    backend, warnings = Backend(f"file://{tmp_path}", None, key_url=wanted), []
    secrets_providers.check_move(backend, None, stack_under(present), [], warnings.append)
    assert warnings == ([f"its state is encrypted {warning}"] if warning else [])


def test_no_stack_moves_to_a_passphrase_that_opens_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSPHRASE", "mistyped")
    monkeypatch.setattr(passphrases, "_stacks_newest_first", lambda *_: ["globex"])
    monkeypatch.setattr(passphrases, "_salt_of", lambda *_: "salt")
    monkeypatch.setattr(passphrases, "opens", lambda *_: False)
    url, passphrase = f"file://{tmp_path}", SecretRef(env="PASSPHRASE")
    with pytest.raises(InputError, match="tried: globex"):
        secrets_providers.check_move(Backend(url, passphrase), None, stack_under(VAULT), [], print)
    # A new stack that gets a key has nothing to do with the passphrase.
    passphrases.require_shared(Backend(url, passphrase, key_url=VAULT), None, [])


def failing_with(stderr, **options):
    with secrets_providers.explaining_keys("acme", VAULT, **options):
        raise automation.CommandError(automation.CommandResult("", f"error: {stderr}\n", 255))


def test_a_key_that_is_lacking_is_named():
    passphrase = 'constructing secrets manager of type "passphrase": incorrect passphrase'
    with pytest.raises(InputError, match=r"still encrypted with a passphrase.*tenantry up acme"):
        failing_with(passphrase, has_passphrase=False)
    with pytest.raises(automation.CommandError):
        failing_with(passphrase, has_passphrase=True)
    with pytest.raises(TenantryError, match=r"of acme: secrets \(code.*denied\nCheck VAULT_ADDR"):
        failing_with("get secrets manager: secrets (code=Unknown): 403\n\n* denied", has_passphrase=False)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The folder of a Pulumi project, in which `tenantry env` installs nothing."""
    monkeypatch.setattr(tools, "install", lambda _: tools.Tools(tmp_path, (), tmp_path, ()))
    monkeypatch.setenv("DC1_TOKEN", "user@pve!token=secret")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Pulumi.yaml").write_text("name: tenantry\n")
    return tmp_path


def env(project, provider, **variables):
    """Runs `tenantry env`, and returns its advice and whether the program would then accept the stack."""
    state = fleet_with(project, secretsProvider=provider).file.state
    result = in_process("env", "--fleet", project / "stacks", env=variables)
    assert result.exit_code == 0, result.stderr
    try:
        stack_settings.require_fleets_provider(state, Path(), "acme")
    except InputError as error:
        assert 'Run: eval "$(tenantry env acme)"' in str(error)
        return result.stderr, False
    return result.stderr, True


def test_env_gives_plain_pulumi_the_provider_and_takes_it_back(project):
    (file := project / "Pulumi.acme.yaml").write_text("encryptionsalt: v1:abc\n")
    advice, is_accepted = env(project, KMS)
    assert (is_accepted, yaml.safe_load(file.read_text())) == (True, {"secretsprovider": KMS})
    assert f'--create acme --secrets-provider "${KEY_URL_VARIABLE}"' in advice

    file.write_text(with_its_key := f"{file.read_text()}encryptedkey: abc\n")
    assert env(project, KMS)[1] and file.read_text() == with_its_key
    assert env(project, "passphrase", PULUMI_CONFIG_PASSPHRASE="x") == ("", True)
    assert yaml.safe_load(file.read_text()) == {}


def test_env_leaves_a_file_with_the_users_settings_to_pulumi(project):
    (file := project / "Pulumi.acme.yaml").write_text(
        text := "encryptionsalt: v1:a\nconfig: {a: {secure: b}}"
    )
    advice, is_accepted = env(project, KMS)
    assert (is_accepted, file.read_text()) == (False, text)
    assert f"pulumi stack change-secrets-provider '{KMS}' --stack acme" in advice


def test_the_file_is_where_pulumi_looks(project, monkeypatch):
    (project / "Pulumi.yaml").write_text("name: tenantry\nstackConfigDir: settings\n")
    (project / "below").mkdir()
    monkeypatch.chdir(project / "below")
    assert env(project, VAULT)[1] and (project / "settings/Pulumi.acme.yaml").is_file()
    (project / "Pulumi.yaml").unlink()
    assert "Run this in the folder of Pulumi.yaml" in env(project, VAULT)[0]


@pytest.mark.parametrize(
    ("provider", "backend", "settings"),
    [
        ("passphrase", Backend("file:///state", None), [{"encryptionsalt": "v1:c2FsdA==:v1:a:b"}]),
        ("passphrase", Backend("file:///state", None, key_url=VAULT), []),
        ("passphrase", Backend("https://cloud.example", None), []),
        ("service", Backend("file:///state", None), []),
    ],
)
def test_a_stack_keeps_its_salt_unless_it_moves_to_another_provider(tmp_path, provider, backend, settings):
    found = StoredStack.of({"secrets_providers": {"type": provider, "state": {"salt": "v1:c2FsdA==:v1:a:b"}}})
    secrets_providers.keep_salt(backend, tmp_path, "acme", found)
    assert [yaml.safe_load(each.read_text()) for each in tmp_path.glob("Pulumi.acme.yaml")] == settings
