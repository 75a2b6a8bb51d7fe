"""A pytest plugin that lets a worker keep only the shared sandboxes that its present test uses.

An idle sandbox costs CPU and memory, and pausing its processes would let their leases run out. So it is
ended, and the tests are ordered by kind of site, so that a worker has no need to start it again.
"""

import pytest

# The session-scoped fixtures that hold a sandbox, with their kinds, in the order in which their tests run.
SHARED = {
    "shared_site": "proxmox",
    "shared_cloudstack": "cloudstack",
    "shared_hetzner": "hetzner",
    "shared_kubevirt": "kubevirt",
    "shared_openstack": "openstack",
    "openstack_services": "openstack",
}
# Tests that share no sandbox come last. Most are short, so the workers finish together.
_ORDER = [*dict.fromkeys(SHARED.values()), None]
_STARTED = pytest.StashKey[dict]()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=_place)


def pytest_fixture_setup(fixturedef, request):
    if fixturedef.argname in SHARED:
        request.config.stash.setdefault(_STARTED, {})[fixturedef] = request


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item):
    """Runs after the test's fixtures, since only then is it known which ones they ask for by name.

    Pytest ends a fixture's dependants with it, and makes it again for the next test that wants it.
    """
    started = item.config.stash.get(_STARTED, {})
    for idle in [each for each in started if each.argname not in item._request.fixturenames]:
        idle.finish(started.pop(idle))


def _place(item):
    if not item.get_closest_marker("engine"):
        return len(_ORDER), 0
    minutes = item.get_closest_marker("minutes")
    return _ORDER.index(_kind_of(item)), -(minutes.args[0] if minutes else 1)


def _kind_of(item):
    """A test that runs on several kinds names each in its parameter `kind` or `site`."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    named = parameters.get("kind", parameters.get("site"))
    # Static machines are plugged into the Proxmox sandbox.
    named = "proxmox" if named == "static" else named
    return next((kind for name, kind in SHARED.items() if name in item.fixturenames or kind == named), None)
