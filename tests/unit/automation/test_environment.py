import hashlib
import os
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest

from tenantry.automation.engine import variables
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.backend import Backend, backend_of
from tenantry.automation.engine.state.locks import HeldError
from tenantry.automation.reconcile.record_store import record_store_of
from tenantry.clients import secrets
from tenantry.clients.kubernetes.client import kubeconfig_of
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.values import SecretRef
from tenantry.fleet.secret_variables import RUNNERS_SECRETS
from tenantry.toolchain import tools
from tests.support import fleets
from tests.support.site import in_process, run

AWKWARD = "a $b `c` 'd' \"e\" \\"


@pytest.fixture(autouse=True)
def private_data(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


def state(folder, **settings):
    return backend_of(load_fleet(fleets.write(folder / "stacks", state=settings)))


def test_with_no_backend_the_state_is_private_and_its_passphrase_is_made_once(tmp_path):
    local = state(tmp_path)
    assert not (tmp_path / "data").exists()
    local.prepare()
    first = local.passphrase.file.read_text()
    local.prepare()
    assert local.passphrase.file.read_text() == first
    assert len(first) > 32
    assert [path.stat().st_mode & 0o077 for path in (local.fallback, local.passphrase.file)] == [0, 0]
    assert str(local.fallback) in local.notice


def test_a_lost_passphrase_is_not_replaced_over_existing_state(tmp_path):
    local = state(tmp_path)
    local.prepare()
    (local.folder / ".pulumi").mkdir()
    local.passphrase.file.unlink()
    local.prepare()
    assert not local.passphrase.file.exists()


def test_the_fleets_backend_wins_and_is_relative_to_the_fleet(tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "file:///elsewhere")
    assert (
        state(tmp_path, backend="file://./state", passphrase={"env": "P"}).folder == tmp_path / "stacks/state"
    )


def test_a_backend_needs_a_passphrase(tmp_path):
    with pytest.raises(InputError, match="needs a passphrase"):
        state(tmp_path, backend="s3://example-state")


@pytest.mark.parametrize(
    ("in_the_file", "in_the_environment"),
    [("s3://example-state", ""), (None, "s3://example-state"), (None, "")],
)
def test_an_organization_is_refused_where_it_would_be_ignored(
    tmp_path, monkeypatch, in_the_file, in_the_environment
):
    monkeypatch.setenv("PULUMI_BACKEND_URL", in_the_environment)
    with pytest.raises(InputError, match=r"fleet\.yaml.* Pulumi Cloud"):
        state(tmp_path, backend=in_the_file, organization="platform", passphrase={"env": "P"})


def test_each_organization_has_records_of_its_own_and_those_without_one_stay_where_they_were(tmp_path):
    def records(**settings):
        fleet = load_fleet(fleets.write(tmp_path, state={"backend": "https://127.0.0.1:1", **settings}))
        return record_store_of(fleet, backend_of(fleet)).folder.name

    assert records() == hashlib.sha256(b"https://127.0.0.1:1").hexdigest()[:16]
    assert len({records(), records(organization="a"), records(organization="b")}) == 3


def test_a_run_does_not_hold_another_organizations_stack_of_the_same_name(tmp_path):
    fleet = load_fleet(fleets.write(tmp_path))

    def holding(organization):
        backend = Backend(f"https://cloud.example/{tmp_path.name}", None, organization=organization)
        return Runner.sole_writer(SimpleNamespace(backend=backend), fleet.tenant("acme"), Mock())

    with patch("tenantry.automation.engine.runner.kind_of"), holding("a"):
        with holding("b"):
            pass
        with pytest.raises(HeldError), holding("a"):
            pass


def test_a_password_in_the_backends_url_is_never_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", "postgres://me:hunter2@127.0.0.1/state?password=hunter2")
    monkeypatch.setenv("P", "x")
    found = state(tmp_path, passphrase={"env": "P"})
    assert "hunter2" not in f"{found} {list(variables.as_exports(found.variables()))}"


def test_exports_give_the_shell_exactly_what_the_runner_would_use(tmp_path, monkeypatch):
    monkeypatch.setenv("A", AWKWARD)
    monkeypatch.setenv("B", "second\r\n")
    (tmp_path / "it's").write_bytes(f"{AWKWARD}\r\n".encode("utf-16"))
    wanted = {
        "B": SecretRef(env="A"),
        "A": SecretRef(env="B"),
        "C": SecretRef(file=tmp_path / "it's"),
        "D": AWKWARD,
        "E": None,
    }
    script = "\n".join([*variables.as_exports(wanted), 'printf "%s\\n" "$B" "$A" "$C" "$D" "$E"'])
    shown = run("sh", "-c", script, env={**os.environ, "E": "stale"}).stdout
    assert (
        shown.splitlines()
        == list(secrets.resolve_all(wanted).values())
        == [AWKWARD, "second", AWKWARD, AWKWARD, ""]
    )


@pytest.mark.parametrize(
    ("arguments", "asked"),
    [(["acme"], []), (["--site=dc2"], ["openstack"]), (["--tools", "--kind=openstack"], ["openstack"])],
)
def test_env_installs_a_kinds_plugin_only_where_it_is_needed(tmp_path, monkeypatch, arguments, asked):
    installed, plain = [], tools.Tools(tmp_path, (), tmp_path, ())
    monkeypatch.setattr(tools, "install", lambda _: plain)
    monkeypatch.setattr(tools, "home_with", lambda base, names, *_, **__: installed.extend(names) or base)
    login = {
        "authUrl": "https://127.0.0.2/v3",
        "applicationCredential": {"id": {"env": "ID"}, "secret": {"env": "KEY"}},
    }
    folder = fleets.write(tmp_path, sites={"dc1": fleets.SITE, "dc2": {"kind": "openstack", **login}})
    given = {"DC1_TOKEN": "user@pve!token=secret", "ID": "an-id", "KEY": "a-secret"}
    result = in_process("env", "--fleet", folder, *arguments, env=given)
    assert (result.exit_code, installed) == (0, asked), result.stderr


def test_a_sourced_openrc_reaches_no_run_on_another_kind_of_site(tmp_path):
    cloud = {"kind": "openstack", "cloudsFile": "clouds.yaml", "cloud": "admin"}
    fleet = load_fleet(fleets.write(tmp_path, sites={"dc1": fleets.SITE, "dc2": cloud}))
    withheld = variables.withheld(fleet, fleet.tenant("acme"))
    assert {"OS_PASSWORD", "OS_TOKEN", "OS_APPLICATION_CREDENTIAL_SECRET"} < withheld.keys()


def test_a_run_gets_no_other_sites_secret(tmp_path):
    other = {**fleets.SITE, "endpoint": "https://127.0.0.2:1", "token": {"env": "DC2_TOKEN"}}
    fleet = load_fleet(fleets.write(tmp_path, sites={"dc1": fleets.SITE, "dc2": other}))
    assert variables.withheld(fleet, fleet.tenant("acme")).keys() == {"DC2_TOKEN", *RUNNERS_SECRETS}
    assert {"DC1_TOKEN", "DC2_TOKEN"} < variables.withheld(fleet).keys()


@pytest.mark.parametrize("token_variable", ["DC1_TOKEN", "PM_VE_API_TOKEN"])
def test_the_plugins_other_variables_are_cleared_unless_the_fleet_names_them(
    tmp_path, monkeypatch, token_variable
):
    stray = ("API_TOKEN", "AUTH_TICKET", "CSRF_PREVENTION_TOKEN", "ENDPOINT", "INSECURE", "OTP", "PASSWORD")
    for name in [*(f"PM_VE_{each}" for each in (*stray, "USERNAME")), token_variable]:
        monkeypatch.setenv(name, "set")
    fleet = load_fleet(fleets.write(tmp_path, site={"token": {"env": token_variable}}))
    backend = backend_of(fleet)
    backend.prepare()
    wanted = variables.for_site(fleet, fleet.sites["dc1"], backend)
    in_a_shell = run("sh", "-c", "\n".join([*variables.as_exports(wanted), "env"]), env=os.environ).stdout
    under_the_runner = {**os.environ, **secrets.resolve_all(wanted)}
    assert (
        {line.partition("=")[0] for line in in_a_shell.splitlines() if line.startswith("PM_VE_")}
        == {name for name, value in under_the_runner.items() if value and name.startswith("PM_VE_")}
        == {token_variable} - {"DC1_TOKEN"}
    )


KUBECONFIG = """
current-context: hub
contexts: [{name: hub, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", certificate-authority: ca.crt}}]
"""


def as_in_a_run(fleet, folder, monkeypatch):
    """Takes on the variables of a Pulumi process, which works in a folder of its own."""
    wanted = variables.for_site(fleet, fleet.sites["dc1"], backend_of(fleet))
    for name, value in wanted.items():
        if isinstance(value, str):
            monkeypatch.setenv(name, value)
    (folder / "project").mkdir()
    monkeypatch.chdir(folder / "project")
    return wanted


@pytest.mark.parametrize("value", ["kubeconfig", "./kubeconfig", "absent:kubeconfig", KUBECONFIG])
def test_pulumi_gets_the_management_kubeconfig_that_the_runner_reads(tmp_path, monkeypatch, value):
    (tmp_path / "kubeconfig").write_text(KUBECONFIG)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANAGEMENT_KUBECONFIG", value)
    fleet = load_fleet(fleets.write(tmp_path / "stacks"))
    by_the_runner = kubeconfig_of(fleet.file.management)
    wanted = as_in_a_run(fleet, tmp_path, monkeypatch)
    assert kubeconfig_of(fleet.file.management) == by_the_runner
    # `tenantry env` prints these.
    assert "current-context" not in str(wanted)


@pytest.mark.parametrize("variable", ["GOOGLE_APPLICATION_CREDENTIALS", "VAULT_CACERT"])
def test_pulumi_finds_the_files_of_the_states_login(tmp_path, monkeypatch, variable):
    (tmp_path / "login").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(variable, "login")
    as_in_a_run(load_fleet(fleets.write(tmp_path / "stacks")), tmp_path, monkeypatch)
    assert os.environ[variable] == str(tmp_path / "login")
