"""When a stopped run may finish the node in hand, and how the provider learns that it may not."""

import os
import subprocess
import sys

import pytest

from tenantry.automation.engine import run_folders
from tenantry.automation.engine.cancellation import FINISH_AND_RECORD_SECONDS, RECORD_SECONDS, Cancellation
from tenantry.clients.waiting import ABORT_SIGNAL


@pytest.fixture
def graces(sim, monkeypatch):
    """Starts a run that does not end, and returns the graces with which it is then cancelled."""
    given = set()
    sim.start("acme")
    sim.world.blocked.add("acme")
    sim.tenants["acme"]["pools"] = {"general": {}}
    sim.push()
    cancel = Cancellation.cancel
    monkeypatch.setattr(
        Cancellation, "cancel", lambda self, reason, grace: given.add(grace) or cancel(self, reason, grace)
    )
    return given


def test_a_pause_leaves_time_to_finish_the_node_in_hand(sim, graces):
    sim.settings["tenants"] = {"acme": {"paused": True}}
    sim.push()
    sim.run(1)
    assert graces == {FINISH_AND_RECORD_SECONDS}


def test_a_grace_that_is_cut_short_aborts_the_provider_and_no_other_process(tmp_path):
    def start(name):
        command = [sys.executable, "-S", "-c", "import sys; print(flush=True); sys.stdin.read()", name]
        env = {**os.environ, run_folders.VARIABLE: str(tmp_path)}
        return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    cancellation = Cancellation()
    with start("other") as other, start("tenantry.provider") as provider, cancellation.on(tmp_path):
        assert other.stdout.readline() and provider.stdout.readline()
        cancellation.cancel("it is paused", FINISH_AND_RECORD_SECONDS)
        cancellation.cancel("this replica lost the site", RECORD_SECONDS)
        assert provider.wait(60) == -ABORT_SIGNAL
    assert other.returncode == 0
