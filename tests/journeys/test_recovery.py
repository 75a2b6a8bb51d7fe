"""A killed create, update and destroy of one tenant, and locks that must not be lifted."""

import json
import os
import shutil
import socket
from datetime import UTC, datetime

import psutil
import pytest

from tenantry.automation.engine.run_folders import lives
from tests.support.chaos import CHANGED, SMALL, Victim
from tests.support.site import eventually

pytestmark = pytest.mark.long

WARM = "tenantry.automation.engine.warm.server"


@pytest.mark.minutes(3)
def test_each_killed_run_is_finished_by_the_next(site, tmp_path):
    victim = Victim(site, 1)
    a_create_that_was_killed_while_proxmox_made_its_vms_is_finished(site, victim)
    a_run_after_a_whole_one_starts_pulumi_once_and_decrypts_nothing_itself(site, tmp_path)
    a_kill_in_the_middle_of_pulumis_own_writes_loses_nothing(site, victim)
    the_lock_of_a_run_that_may_be_alive_stays(site, victim, socket.gethostname(), os.getpid())
    the_lock_of_a_run_that_may_be_alive_stays(site, victim, "elsewhere", 2**22 - 1)
    an_update_that_was_killed_leaves_no_process_and_its_helm_release_is_repaired(site, victim)
    a_run_whose_forks_were_killed_leaves_no_process_and_is_finished(site, victim)
    a_destroy_that_was_killed_is_finished(victim)


def a_create_that_was_killed_while_proxmox_made_its_vms_is_finished(site, victim):
    def proxmox_is_making_a_vm():
        return any(each["method"] == "POST" and each["path"].endswith("/qemu") for each in site.requests())

    victim.write(SMALL)
    with site.fault(task="qmcreate", effect="delay", delay=8):
        victim.kill("create", "creating VM", once=proxmox_is_making_a_vm, with_its_watcher=True)
    assert victim.processes()
    with victim.keeping_its_ca():
        output = victim.tenantry("up").stderr
    assert "lifting the lock of a run that is dead" in output
    victim.assert_whole(["cp-1", "general-1"])


def a_run_after_a_whole_one_starts_pulumi_once_and_decrypts_nothing_itself(site, tmp_path):
    real = shutil.which("pulumi", path=site.env["PATH"])
    (tmp_path / "pulumi").write_text(f'#!/bin/sh\necho "$2 $3 $4" >> {tmp_path}/calls\nexec {real} "$@"\n')
    (tmp_path / "pulumi").chmod(0o755)
    site.tenantry("up", "--force", env={"PATH": f"{tmp_path}:{site.env['PATH']}"})
    calls = [line for line in (tmp_path / "calls").read_text().splitlines() if line.strip()]
    assert calls == ["up --yes --skip-preview"]
    assert "Ready" in site.tenantry("status").stdout


def a_kill_in_the_middle_of_pulumis_own_writes_loses_nothing(site, victim):
    """The moment is too short to aim a kill at, so these are the files as one leaves them."""
    state = site.root / "run/state/.pulumi"
    for command in (["kubeconfig", "--out", site.root / "torn.kubeconfig"], ["up", "--force"]):
        for name in ("meta.yaml.attrs", "stacks/tenantry/t1.json.attrs"):
            (state / name).write_text("")
        (state / "locks/organization/tenantry/t1/dead.json.18f4de5016f03913.tmp").write_text("")
        with site.no_writes():
            victim.tenantry(*command)


def the_lock_of_a_run_that_may_be_alive_stays(site, victim, host, pid):
    lock = site.root / "run/state/.pulumi/locks/organization/tenantry/t1/other.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    holder = {"pid": pid, "username": "ops", "hostname": host, "timestamp": datetime.now(UTC).isoformat()}
    lock.write_text(json.dumps(holder))
    with site.no_writes():
        assert (
            f"Another run holds this stack (ops@{host}, process {pid}"
            in victim.tenantry("up", "--force", expect=1).stderr
        )
    lock.unlink()


def an_update_that_was_killed_leaves_no_process_and_its_helm_release_is_repaired(site, victim):
    victim.write(CHANGED)
    victim.kill("update", "updating Release proxmox-csi-node", 0.3)
    eventually(lambda: not victim.processes() and not list(victim.folder.glob("tenantry-*")))
    victim.finish_up(["cp-1", "other-1"])


def a_run_whose_forks_were_killed_leaves_no_process_and_is_finished(site, victim):
    victim.write(SMALL)
    with site.running("up", victim.name) as runner:
        runner.says("updating Rollout")
        family = psutil.Process(runner.pid).children(recursive=True)
        (warm,) = (each for each in psutil.Process(runner.pid).children() if WARM in each.cmdline())
        forks = warm.children()
        assert len(forks) == 2
        for each in (warm, *forks):
            each.kill()
        assert "Traceback" not in runner.stderr.read()
    assert runner.returncode == 1
    eventually(lambda: not any(map(lives, family)))
    victim.finish_up(["cp-1", "general-1"])


def a_destroy_that_was_killed_is_finished(victim):
    victim.kill("destroy", "deleting VM", 1.2)
    victim.finish_destroy()
