"""However a sandbox ends, it leaves no process behind."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tenantry.sandbox.handle import Sandbox
from tests.support.site import TENANTRY, eventually, run, started

pytestmark = pytest.mark.long


def family_of(root):
    process = eventually(lambda: Sandbox.find(root)).record.process
    family = [process, *process.children(recursive=True)]
    assert {"etcd", "kube-apiserver"} <= {each.name() for each in family}
    return family


def survivors(family):
    def lives(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(lives, family))


def test_sandboxes_run_side_by_side_on_loopback_and_down_ends_one(tmp_path):
    with started(tmp_path / "a") as first, started(tmp_path / "b", "--no-management") as second:
        assert first.sandbox.record.subnet != second.sandbox.record.subnet
        assert "already runs" in run(TENANTRY, "sandbox", "up", "--dir", first.root, expect=1).stderr
        family = family_of(first.root)
        ends = [
            end
            for each in family
            for link in each.net_connections()
            for end in (link.laddr, link.raddr)
            if end
        ]
        assert ends
        assert all(end.ip.startswith("127.") for end in ends)
        first.tenantry("sandbox", "down")
        assert survivors(family) == []
        assert second.admin("GET", "/version")


def test_a_killed_sandbox_takes_its_servers_with_it(tmp_path):
    with started(tmp_path) as site:
        family = family_of(site.root)
        family[0].kill()
        eventually(lambda: not survivors(family))


def test_a_sandbox_ends_with_its_owner(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as owner:
        try:
            run(TENANTRY, "sandbox", "up", "--dir", tmp_path, "--owner", owner.pid)
            family = family_of(tmp_path)
        finally:
            owner.kill()
    eventually(lambda: not survivors(family))


@pytest.mark.parametrize("whole_group", [True, False], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupted_demo_leaves_nothing(tmp_path, whole_group):
    command = [TENANTRY, "demo", "--keep", "--dir", tmp_path, "--owner", str(os.getpid())]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as demo:
        assert any("creating Rollout" in line for line in demo.stderr)
        family = [*family_of(tmp_path), *psutil.Process(demo.pid).children(recursive=True)]
        if whole_group:
            os.killpg(demo.pid, signal.SIGINT)
        else:
            demo.terminate()
        assert "Traceback" not in demo.stderr.read()
    assert demo.returncode == 1
    eventually(lambda: not survivors(family), seconds=10)
