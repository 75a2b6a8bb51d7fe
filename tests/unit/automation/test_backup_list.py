"""`tenantry backup --list`, which needs neither a tenant's file nor the state."""

import json

import pytest
import yaml

from tests.support.site import in_process

BACKUP = "20200101T000000Z-0a0a0a0a-manual.backup"


@pytest.fixture
def listing(tmp_path):
    """Lists the backups of a fleet whose tenant acme has a file, and whose tenant gone has none."""
    settings = {
        "apiVersion": "tenantry/v1",
        "backups": {"folder": "kept"},
        "sites": {"dc1": {"kind": "static"}},
    }
    (tmp_path / "fleet.yaml").write_text(yaml.safe_dump(settings))
    (tmp_path / "tenants").mkdir()
    (tmp_path / "tenants/acme.yaml").write_text("id: 1")
    for folder in ("acme", "gone", "lost+found"):
        (tmp_path / "kept" / folder).mkdir(parents=True)
        (tmp_path / "kept" / folder / BACKUP).touch()
    return lambda *names: in_process("backup", *names, "--list", "--json", "--fleet", tmp_path)


@pytest.mark.parametrize(("names", "listed"), [([], ["acme", "gone"]), (["gone"], ["gone"])])
def test_it_lists_a_tenant_whose_file_is_gone(listing, names, listed):
    result = listing(*names)
    assert result.exit_code == 0, result.output
    assert [(each["tenant"], each["name"]) for each in json.loads(result.stdout)["backups"]] == [
        (name, BACKUP) for name in listed
    ]


@pytest.mark.parametrize("name", ["gon", "../kept/gone"])
def test_a_name_with_neither_a_file_nor_a_backup_is_refused(listing, name):
    result = listing(name)
    assert result.exit_code == 2
    assert "neither a file" in result.stderr and "gone" in result.stderr.rpartition(";")[2]
