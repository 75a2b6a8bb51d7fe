"""Each file here has one sandbox, and its tests follow one another like a user's day."""

import os
from pathlib import Path

import pytest

from tenantry.toolchain import tools


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.engine)


@pytest.fixture(scope="session", autouse=True)
def installed_tools():
    installed = tools.install(print, sandbox=True)
    if wanted := os.environ.get("EXPECTED_PULUMI"):
        assert tools.pulumi_version(installed.pulumi) == tuple(map(int, wanted.split(".")))
