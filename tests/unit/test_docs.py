import re

import pytest

from tenantry.automation.cli.main import COMMANDS
from tenantry.fleet.loading.validation import keys_within
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import TenantFile
from tenantry.sites import kind_named, kind_names
from tenantry.sites.proxmox.plan import access
from tests.support.site import REPOSITORY, run


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


@pytest.mark.parametrize(
    "model", [FleetFile, TenantFile, *(kind_named(name).settings_model for name in kind_names())]
)
def test_every_field_is_documented(model):
    words = {
        word for code in re.findall(r"`([^`]+)`", page("fields.md")) for word in re.findall(r"\w+", code)
    }
    assert set(keys_within(model)) - words == set()


def test_every_command_is_documented():
    assert [name for name in COMMANDS if f"`{name}" not in page("commands.md")] == []


def test_the_codes_of_findings_are_those_that_are_documented():
    sources = [
        path.read_text()
        for top in ("tenantry/fleet", "tenantry/clients", "tenantry/dns", "tenantry/sites", "automation")
        for path in (REPOSITORY / top).rglob("*.py")
    ]
    documented = {
        *re.findall(r"`([a-z]+(?:-[a-z]+)+)`", "".join(re.findall(r"(?m)^\| `[^|]+", page("checks.md"))))
    }
    used = {*re.findall(r'(?:failed|warning|unverified|report)\(\s*"([-a-z]+)"', "".join(sources))}
    assert used - documented == set()
    assert [code for code in documented if not any(f'"{code}"' in text for text in sources)] == []


def test_every_role_is_documented():
    assert [role for role in access.ROLES if f"`{role}`" not in page("tokens.md")] == []


def test_every_page_and_test_that_is_named_exists():
    files = [
        REPOSITORY / name
        for name in run("git", "ls-files", "*.py", "*.md", "*.yaml", cwd=REPOSITORY).stdout.split()
    ]
    text = "".join(path.read_text() for path in files)
    assert {*re.findall(r"docs/([-\w]+\.md)", text)} <= {
        path.name for path in (REPOSITORY / "docs").iterdir()
    }
    steps = re.findall(r"(?m)\| `(\w+)` \|$", page("proxmox.md"))
    assert steps
    assert {*re.findall(r"`(test_\w+)`", text), *steps} <= {*re.findall(r"def (\w+)", text)}
