"""Journeys run the real Pulumi engine, plugins and control planes. Each one can run alone."""

import os
from pathlib import Path

import pytest

from tenantry.toolchain import tools
from tests.support.shared_site import SharedSite
from tests.support.site import started


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.engine)


@pytest.fixture(scope="session", autouse=True)
def installed_tools():
    installed = tools.install(print, sandbox=True)
    if wanted := os.environ.get("EXPECTED_PULUMI"):
        assert tools.pulumi_version(installed.pulumi) == tuple(map(int, wanted.split(".")))


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("sandbox")) as site:
        yield SharedSite(site)


@pytest.fixture
def site(shared_site, tmp_path):
    """Proxmox 9 with three hosts and a management cluster, and with nothing left of any other test."""
    with shared_site.lent(keep_in=tmp_path / "sandbox") as site:
        yield site
