import json
import sys

import pytest

from tenantry.automation.cli.main import COMMANDS
from tests.support import fleets
from tests.support.site import REPOSITORY, run
from tests.support.site import in_process as tenantry


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_explains_itself(command):
    text = tenantry(command, "--help").stdout
    assert COMMANDS[command][:20] in text
    assert "\n   " not in text.partition("\n\n")[2].partition("\nOptions:")[0], "a paragraph is indented"


def test_help_imports_no_pulumi():
    assert (
        "pulumi" not in run(sys.executable, "-X", "importtime", "-m", "tenantry.automation", "--help").stderr
    )


def test_the_runner_runs_the_program_of_the_repository():
    for name in ("Pulumi.yaml", "__main__.py"):
        assert (REPOSITORY / "automation/engine/project" / name).read_text() == (
            REPOSITORY / name
        ).read_text()


@pytest.mark.parametrize(
    "command",
    ["validate", "up", "preview", "destroy", "status", "env", "site-setup", "kubeconfig", "doctor", "audit"],
)
def test_a_bad_fleet_file_is_exit_2_with_its_line_and_field(tmp_path, command):
    (tmp_path / "fleet.yaml").write_text("apiVersion: tenantry/v1\nsites: {}\nstat: {}\n")
    result = tenantry(command, "--fleet", tmp_path)
    assert (result.exit_code, result.stderr) == (
        2,
        f"{tmp_path}/fleet.yaml:3: stat: unknown key; did you mean 'state'?\n",
    )


def test_validate_reports_as_json_and_only_on_those_asked_for(tmp_path):
    fleets.write(tmp_path, {"acme": fleets.ACME, "broken": {"id": 2}})
    assert tenantry("validate", "acme", "--fleet", tmp_path).exit_code == 0
    (fault,) = json.loads(tenantry("validate", "--json", "--fleet", tmp_path).stdout)["faults"]
    assert fault == {
        "file": f"{tmp_path}/tenants/broken.yaml",
        "line": 1,
        "field": "site",
        "message": "is required",
    }


def test_a_tenants_text_cannot_steer_the_terminal(tmp_path):
    fleets.write(tmp_path, {"acme": {**fleets.ACME, "[bold]\x1b]0;x\x07": 1}})
    for command in ("validate", "env"):
        assert "[bold]\\x1b]0;x\\x07: unknown key" in tenantry(command, "--fleet", tmp_path).stderr


def test_site_setup_quotes_the_user_and_covers_granted_bridges(tmp_path):
    site = {
        "token": None,
        "username": "$(id)@corp",
        "password": {"env": "P"},
        "tenants": {"acme": {"network": {"bridge": "vmbr7"}}},
    }
    script = tenantry("site-setup", "--fleet", fleets.write(tmp_path, site=site)).stdout
    assert "pveum user modify '$(id)@corp' " in script
    assert "/sdn/zones/localnetwork/vmbr7 " in script
