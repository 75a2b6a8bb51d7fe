import gc
import os
import signal

import pytest
from hypothesis import settings

from tenantry.toolchain import tools

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.sandbox_sharing"]

_USERS_OWN = (
    *("PULUMI_", "TENANTRY_", "KUBECONFIG", "MANAGEMENT_", "SANDBOX_"),
    *("PROXMOX_", "PM_VE_", "HCLOUD_", "OS_", "CLOUDSTACK_", "KUBEVIRT_"),
)


def pytest_configure():
    """No test may pick up a real site, cluster or backend from the developer's shell."""
    for name in list(os.environ):
        if (name.startswith(_USERS_OWN) and name != "TENANTRY_CACHE") or name == "CI":
            del os.environ[name]
    os.environ["TENANTRY_BUILD_PLUGINS"] = "1"
    for name in ("no_proxy", "NO_PROXY"):
        os.environ[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.0/8"]))
    # A script's background job ignores SIGINT, and so would each command that a test sends Ctrl-C to.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def programs():
    """Puts talosctl, helm, kubectl and the servers on PATH."""
    folders = tools.server_programs(print)
    os.environ["PATH"] = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    return folders


@pytest.fixture(scope="session")
def shared_kubevirt(tmp_path_factory):
    """Serves both contract tests and journeys. The imports are here so that a unit test is spared them."""
    from tests.support.kubevirt_sandbox import KubeVirtSandbox
    from tests.support.shared_site import SharedSite
    from tests.support.site import started

    with started(tmp_path_factory.mktemp("kubevirt"), kind=KubeVirtSandbox) as site:
        yield SharedSite(site)


def pytest_collection_finish():
    """The collector would otherwise walk every imported module again and again."""
    gc.freeze()
