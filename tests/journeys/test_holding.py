"""The runner holds a stack with Pulumi's own lock, and a stack has a stamp, in a folder and in S3."""

import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext

import psutil
import pytest

from tenantry.automation.engine.cancellation import Cancellation
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.engine.state.holding import holding
from tenantry.automation.engine.state.locks import HeldError, StaleLockBreaker
from tenantry.automation.engine.workspace import stack_in, workspace
from tenantry.clients.waiting import TemporaryError
from tenantry.toolchain import tools
from tests.support import s3
from tests.support.proxmox_site import _claim_subnet
from tests.support.site import REPOSITORY, eventually

HOLDER = """
import sys
from tests.journeys.test_holding import StaleLockBreaker, acme, holding
with acme() as stack, holding(stack, StaleLockBreaker(print)):
    print("held", flush=True)
    sys.stdin.read()
"""


@contextmanager
def acme():
    variables = {name: os.environ[name] for name in ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE")}
    with workspace(tools.install(lambda _: None), variables, Cancellation()) as project:
        yield stack_in(project, "acme")


def write_the_stack():
    with acme() as stack:
        stack.refresh(show_secrets=False)


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.long)])
def backend(request, tmp_path, monkeypatch):
    subnet, claim = _claim_subnet()
    in_a_folder = nullcontext({"PULUMI_BACKEND_URL": f"file://{tmp_path}"})
    server = s3.serving(tmp_path / "s3", str(subnet[2]), "state") if request.param == "s3" else in_a_folder
    with claim, server as variables:
        for name, value in {**variables, "PULUMI_CONFIG_PASSPHRASE": "passphrase"}.items():
            monkeypatch.setenv(name, value)
        with acme() as stack:
            stack.workspace.create_stack("acme")
        yield Backend(variables["PULUMI_BACKEND_URL"], None)


def test_a_held_stack_keeps_other_runs_off_and_no_kill_wedges_it(backend):
    it_keeps_others_off_and_writes_nothing(backend)
    it_is_let_go_when_the_holder_is_killed()
    the_holder_notices_a_killed_pulumi_whose_lock_the_next_run_lifts()


def it_keeps_others_off_and_writes_nothing(backend):
    stamp = backend.stamp_of("acme")
    with acme() as stack, holding(stack, StaleLockBreaker(pytest.fail)) as check:
        with pytest.raises(HeldError):
            write_the_stack()
        with (
            pytest.raises(HeldError),
            acme() as other,
            holding(other, StaleLockBreaker(pytest.fail)),
        ):
            pass
        check()
    assert (backend.stamp_of("acme"), backend.stamp_of("globex")) == (stamp, "")
    write_the_stack()
    assert "" != stamp != backend.stamp_of("acme")


def it_is_let_go_when_the_holder_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], cwd=REPOSITORY, **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        pulumi = pulumi_of(psutil.Process(holder.pid))
        holder.kill()
    eventually(lambda: not pulumi.is_running() or pulumi.status() == psutil.STATUS_ZOMBIE)


def the_holder_notices_a_killed_pulumi_whose_lock_the_next_run_lifts():
    def is_lost():
        try:
            return check()
        except TemporaryError:
            return True

    with acme() as stack, holding(stack, StaleLockBreaker(print)) as check:
        pulumi_of(psutil.Process()).kill()
        eventually(is_lost, 20)
    notes = []
    with acme() as stack, holding(stack, StaleLockBreaker(notes.append)):
        assert "lifting the lock" in notes[0]
    write_the_stack()


def pulumi_of(parent):
    (found,) = (each for each in parent.children() if each.name() == "pulumi")
    return found
