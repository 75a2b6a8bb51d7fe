"""Journeys run the real Pulumi engine, plugins and control planes. Each one can run alone."""

import os
import random
import sys
from pathlib import Path

import pytest

from tenantry.toolchain import tools
from tests.support import packaging
from tests.support.chaos import SMALL, Victim
from tests.support.cloudstack_sandbox import CloudStackSandbox
from tests.support.hetzner_sandbox import HetznerSandbox
from tests.support.openstack_site import OpenStackFleet
from tests.support.shared_site import SharedSite
from tests.support.site import REPOSITORY, run, started


@pytest.hookimpl(tryfirst=True)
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


@pytest.fixture(scope="session")
def shared_cloudstack(tmp_path_factory):
    with started(tmp_path_factory.mktemp("cloudstack"), kind=CloudStackSandbox) as site:
        yield SharedSite(site)


@pytest.fixture
def cloudstack(shared_cloudstack, tmp_path):
    """CloudStack with a domain admin, a management cluster, and nothing of other tests."""
    with shared_cloudstack.lent(keep_in=tmp_path / "sandbox") as site:
        yield site


@pytest.fixture(scope="session")
def shared_hetzner(tmp_path_factory):
    with started(tmp_path_factory.mktemp("hetzner"), kind=HetznerSandbox) as site:
        yield SharedSite(site)


@pytest.fixture
def hetzner(shared_hetzner, tmp_path):
    """Hetzner Cloud with a project for each tenant id, a management cluster, and nothing of other tests."""
    with shared_hetzner.lent(keep_in=tmp_path / "sandbox") as site:
        yield site


@pytest.fixture
def kubevirt(shared_kubevirt, tmp_path):
    """KubeVirt in the management cluster, prepared by `site-setup`, with nothing of other tests."""
    with shared_kubevirt.lent(keep_in=tmp_path / "sandbox") as site:
        yield site


@pytest.fixture(scope="session")
def shared_openstack(tmp_path_factory):
    with started(tmp_path_factory.mktemp("openstack"), kind=OpenStackFleet) as site:
        yield SharedSite(site)


@pytest.fixture
def openstack(shared_openstack, tmp_path):
    """The real OpenStack services, a management cluster, and nothing of other tests."""
    with shared_openstack.lent(keep_in=tmp_path / "sandbox") as site:
        yield site


@pytest.fixture(scope="session")
def installed_wheel(tmp_path_factory):
    """The bin folder of a new environment outside the checkout, with Tenantry installed from a wheel."""
    return install_wheel(tmp_path_factory.mktemp("installed"))


@pytest.fixture
def installed_wheel_for_hetzner(tmp_path_factory):
    return install_wheel(tmp_path_factory.mktemp("installed"), "[hetzner]")


def install_wheel(folder, extras=""):
    wheel = f"{packaging.build_wheel(folder / 'dist')}{extras}"
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "--quiet", "--constraint", REPOSITORY / "requirements.txt", wheel)
    return folder / "venv/bin"


@pytest.fixture
def victim(site):
    victim = Victim(site, 1)
    victim.write(SMALL)
    return victim


@pytest.fixture
def dice(request):
    return random.Random(f"{os.environ.get('CHAOS_SEED', '1')} {request.node.name}")
