"""When a worker starts and ends its shared sandboxes. Here each is a fixture that only says so."""

import re
import sys

from tests.support.site import REPOSITORY, run

FIXTURES = """
import pytest

pytestmark = pytest.mark.engine

def held(name):
    print(f"<start {name}>")
    yield
    print(f"<end {name}>")

@pytest.fixture(scope="session")
def shared_site():
    yield from held("proxmox")

@pytest.fixture(scope="session")
def shared_hetzner():
    yield from held("hetzner")

@pytest.fixture(scope="module")
def tenant(shared_site):
    yield from held("tenant")
"""


def events(folder, tests):
    (folder / "pytest.ini").write_text(f"[pytest]\npythonpath = {REPOSITORY}\nmarkers =\n engine\n minutes\n")
    (folder / "test_it.py").write_text(FIXTURES + tests)
    options = "--disable-plugin-autoload", "-p", "tests.support.sandbox_sharing", "--capture=no"
    return re.findall(r"<(.+?)>", run(sys.executable, "-m", "pytest", *options, cwd=folder).stdout)


def test_each_kinds_tests_run_together_the_longest_first_with_no_other_sandbox_beside_them(tmp_path):
    tests = """
@pytest.fixture(params=["hetzner", "static"])
def kind(request):
    request.getfixturevalue("tenant" if request.param == "static" else "shared_hetzner")
    return request.param

def test_alone():
    print("<alone>")

def test_each(kind):
    print(f"<on {kind}>")

@pytest.mark.minutes(5)
def test_long(tenant):
    print("<long>")
"""

    assert events(tmp_path, tests) == [
        *("start proxmox", "start tenant", "long", "on static"),
        *("start hetzner", "end tenant", "end proxmox", "on hetzner"),
        *("end hetzner", "alone"),
    ]


def test_a_sandbox_that_was_ended_is_started_again_for_a_test_that_needs_it(tmp_path):
    tests = """
@pytest.fixture
def both(request, shared_hetzner):
    request.getfixturevalue("shared_site")

def test_first(shared_site): ...

def test_second(shared_hetzner): ...

def test_third(both):
    print("<both>")
"""

    assert events(tmp_path, tests) == [
        *("start proxmox", "start hetzner", "end proxmox"),
        *("start proxmox", "both", "end proxmox", "end hetzner"),
    ]
