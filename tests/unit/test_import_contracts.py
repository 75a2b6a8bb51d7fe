"""import-linter names each kind of site, so a new kind would go unchecked unless it is added there."""

import tomllib
from pathlib import Path

import pytest

from tenantry.sites import kind_names

SETTINGS = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
CONTRACTS = SETTINGS["tool"]["importlinter"]["contracts"]


@pytest.mark.parametrize("kind", kind_names())
def test_each_kind_has_its_layers_checked_and_is_reached_only_through_the_interface(kind):
    package = f"tenantry.sites.{kind}"
    assert any(package in each.get("containers", ()) for each in CONTRACTS)
    assert any(
        each.get("protected_modules") == each.get("allowed_importers") == [package] for each in CONTRACTS
    )
