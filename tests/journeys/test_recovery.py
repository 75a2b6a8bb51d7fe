"""Three of `make chaos`'s cases on one tenant, and locks that must not be lifted."""

import json
import os
import shutil
import socket
import ssl
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import pytest

from tests.support.chaos import CHANGED, Victim
from tests.support.site import eventually, started


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("recovery")) as site:
        yield site


@pytest.fixture(scope="module")
def victim(site):
    return Victim(site, 1)


def test_half_a_request_from_a_killed_client_does_nothing(site):
    endpoint = urlsplit(site.env["PROXMOX_VE_ENDPOINT"])
    trust = ssl.create_default_context(cafile=site.sandbox.folder.authority)
    with site.no_writes():
        with closing(HTTPSConnection(endpoint.hostname, endpoint.port, context=trust)) as client:
            headers = {
                "Authorization": f"PVEAPIToken={site.env['SANDBOX_ADMIN_TOKEN']}",
                "Content-Type": "application/x-www-form-urlencoded",
                "Content-Length": "100",
            }
            client.request("POST", "/api2/json/pools", "poolid=half", headers)
            assert site.ask("GET", "/version").ok
        assert "half" not in {each["poolid"] for each in site.admin("GET", "/pools")}
    assert "Traceback" not in site.sandbox.folder.log.read_text()


def test_a_create_that_was_killed_while_proxmox_made_its_vms_is_finished(site, victim):
    victim.prepare("create")
    with site.fault(task="qmcreate", effect="delay", delay=8):
        victim.kill("create", "creating VM", 1, with_its_watcher=True)
    assert victim.processes()
    with victim.keeping_its_ca():
        output = victim.tenantry("up").stderr
    assert "lifting the lock of a run that is dead" in output
    victim.assert_whole(["cp-1", "general-1"])


def test_a_run_after_a_whole_one_starts_pulumi_twice_and_decrypts_nothing_itself(site, victim, tmp_path):
    real = shutil.which("pulumi", path=site.env["PATH"])
    (tmp_path / "pulumi").write_text(f'#!/bin/sh\necho "$2 $3 $4" >> {tmp_path}/calls\nexec {real} "$@"\n')
    (tmp_path / "pulumi").chmod(0o755)
    site.tenantry("up", "--force", env={"PATH": f"{tmp_path}:{site.env['PATH']}"})
    calls = [line for line in (tmp_path / "calls").read_text().splitlines() if line.strip()]
    assert calls == ["up --yes --skip-preview", "stack export --show-secrets=false"]
    assert "Ready" in site.tenantry("status").stdout


def test_a_kill_in_the_middle_of_pulumis_own_writes_loses_nothing(site, victim):
    """The moment is too short to aim a kill at, so these are the files as one leaves them."""
    state = site.root / "run/state/.pulumi"
    for command in (["kubeconfig", "--out", site.root / "torn.kubeconfig"], ["up", "--force"]):
        for name in ("meta.yaml.attrs", "stacks/tenantry/t1.json.attrs"):
            (state / name).write_text("")
        (state / "locks/organization/tenantry/t1/dead.json.18f4de5016f03913.tmp").write_text("")
        with site.no_writes():
            victim.tenantry(*command)


@pytest.mark.parametrize(
    ("host", "pid"),
    [(socket.gethostname(), os.getpid()), ("elsewhere", 2**22 - 1)],
    ids=["here", "elsewhere"],
)
def test_the_lock_of_a_run_that_may_be_alive_stays(site, victim, host, pid):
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


def test_an_update_that_was_killed_leaves_no_process_and_its_helm_release_is_repaired(site, victim):
    site.write_tenant("t1", id=1, **CHANGED)
    victim.kill("update", "updating Release proxmox-csi-node", 0.3)
    eventually(lambda: not victim.processes() and not list(victim.folder.glob("tenantry-*")))
    with victim.keeping_its_ca():
        victim.tenantry("up")
    victim.assert_whole(["cp-1", "other-1"])


def test_a_destroy_that_was_killed_is_finished(victim):
    victim.kill("destroy", "deleting VM", 1.2)
    victim.converge("destroy")
