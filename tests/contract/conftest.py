"""Each test gets a simulated site of its own, in this process. None starts Pulumi or Kubernetes."""

from pathlib import Path

import pytest
from pulumi import automation

from tenantry.toolchain import pins, tools
from tests.support import cloudstack_site, hetzner_site, openstack_sandbox
from tests.support.openstack_site import OpenStackSite
from tests.support.proxmox_site import ServerThread, SiteOptions, serving


@pytest.fixture(scope="session")
def server_thread():
    thread = ServerThread()
    yield thread
    thread.close()


@pytest.fixture
def no_pulumi(monkeypatch):
    """Lets a command run without the toolchain, and fails the test if it would start Pulumi."""
    absent = Path("/nonexistent")
    monkeypatch.setattr(
        tools, "install", lambda *_, **__: tools.Tools(absent, pins.PINNED_PULUMI, absent, ())
    )
    monkeypatch.setattr(
        automation.LocalWorkspace, "__init__", lambda *_, **__: pytest.fail("Pulumi was needed")
    )


@pytest.fixture
def proxmox(request, server_thread, tmp_path, monkeypatch, no_pulumi):
    """Is a Proxmox site that `site-setup` has prepared. Parametrise it indirectly with `SiteOptions`."""
    with serving(server_thread, tmp_path, getattr(request, "param", SiteOptions()), monkeypatch) as site:
        yield site


@pytest.fixture
def cloudstack(server_thread, tmp_path, monkeypatch, no_pulumi):
    """Is a CloudStack site with no projects. The fleet has a domain admin's keys."""
    with cloudstack_site.serving(server_thread, tmp_path, monkeypatch) as site:
        yield site


@pytest.fixture
def hetzner(server_thread, tmp_path, monkeypatch, no_pulumi):
    """Is a Hetzner site with no projects. `write_tenant` makes a tenant's."""
    with hetzner_site.serving(server_thread, tmp_path, monkeypatch) as site:
        yield site


@pytest.fixture(scope="session")
def saved_live_site(server_thread, tmp_path_factory):
    root = tmp_path_factory.mktemp("live")
    with pytest.MonkeyPatch.context() as patch, serving(server_thread, root, SiteOptions(), patch) as site:
        site.read_without_http()
        site.enable_controllers()
        site.create_tenant("acme", id=1, pools={"general": {"count": 1}})
        site.create_tenant("globex", id=2, csi=False)
        return site.save()


@pytest.fixture
def live(server_thread, saved_live_site, tmp_path, monkeypatch, no_pulumi):
    """Is a Proxmox 9 site with three hosts and two tenants, whose VMs run and whose ledgers are written.

    acme has VMs 101003 (acme-cp-1) and 101010 (acme-general-1), a storage, and both controllers' logins.
    globex has VM 102003 and the CCM's login. A test uses this fixture or `proxmox`, never both.
    """
    with serving(server_thread, tmp_path, saved_live_site, monkeypatch) as site:
        yield site


@pytest.fixture(scope="session")
def openstack_services(tmp_path_factory):
    with openstack_sandbox.started_bare(tmp_path_factory.mktemp("openstack")) as sandbox:
        yield sandbox


@pytest.fixture
def openstack_cloud(openstack_services):
    """Is the real OpenStack services, which a worker's tests share in turn. Mark the test `engine`."""
    with openstack_sandbox.lent(openstack_services) as cloud:
        yield cloud


@pytest.fixture
def openstack(openstack_cloud, tmp_path, monkeypatch, no_pulumi):
    """Is those services as site dc1 of a fleet. Mark the test `engine`."""
    return OpenStackSite(openstack_cloud, tmp_path, monkeypatch)


@pytest.fixture
def kubevirt_cluster(shared_kubevirt, tmp_path):
    """Is a running KubeVirt sandbox, which a worker's tests share in turn. Mark the test `engine`."""
    with shared_kubevirt.lent(keep_in=tmp_path / "sandbox") as site:
        yield site
