"""What a real container can reach, and what it needs of the machine."""

import json
import sys

import pytest

from tenantry.toolchain.hosting import hosting_programs
from tests.support import lone_pod
from tests.support.site import REPOSITORY, run

pytestmark = pytest.mark.engine


def outcome_of(scene, folder):
    hosting_programs(print)
    return json.loads(run(sys.executable, "-m", lone_pod.__name__, scene, folder, cwd=REPOSITORY).stdout)


def test_nothing_that_a_container_sends_gets_to_an_address_outside_loopback(tmp_path):
    outcome = outcome_of("dials", tmp_path)

    assert outcome["seen"] == ["open", "dropped", "dropped"]
    # The second connection is the test's own.
    assert outcome["arrived"] == [lone_pod.ON_LOOPBACK, lone_pod.OFF_LOOPBACK]
    assert outcome["datagrams"] == 0


def test_a_machine_that_forbids_user_namespaces_is_told_so(tmp_path):
    message = outcome_of("without-user-namespaces", tmp_path)

    assert "unshare: Operation not permitted" in message
    assert "needs the right to make user namespaces" in message
