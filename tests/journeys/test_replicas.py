"""Two replicas, two sites, Leases in a real Kubernetes API, and the state on a real S3 server."""

import json
from contextlib import suppress

import psutil
import pytest
import yaml

from tenantry.toolchain import cache
from tests.support import s3
from tests.support.controller import Remote, Replica
from tests.support.site import eventually, started


@pytest.fixture
def far(tmp_path_factory):
    with started(tmp_path_factory.mktemp("far"), "--no-management", "--hosts=1") as site:
        yield site


@pytest.fixture
def site(site, far):
    with s3.serving(site.root / "s3", site.address(0, 200), "state") as backend:
        (site.fleet / "far.pem").write_text(far.sandbox.folder.authority.read_text())
        theirs = yaml.safe_load((far.fleet / "fleet.yaml").read_text())["sites"]["dc1"]
        with site.editing() as fleet:
            fleet["sites"]["dc1"]["token"] = {"env": "NEAR_TOKEN"}
            fleet["sites"]["dc2"] = theirs | {"token": {"env": "FAR_TOKEN"}, "caFile": "far.pem"}
            fleet["defaults"]["ccm"] = False
            fleet["runner"] = {
                "heal": False,
                "namespace": "tenantry",
                "intervals": {"git": "2s", "sweep": "5s"},
            }
        site.env |= backend | {
            "NEAR_TOKEN": site.env.pop("PROXMOX_VE_API_TOKEN"),
            "FAR_TOKEN": far.env["PROXMOX_VE_API_TOKEN"],
        }
        site.remote, site.replicas = Remote(site), []
        try:
            yield site
        finally:
            for replica in site.replicas:
                replica.stop()


def start(site, name):
    """Starts a replica with a cache of its own, so that it shares no file lock with another."""
    (own := site.root / f"{name}-cache").mkdir()
    for entry in cache.root().glob("*-*"):
        (own / entry.name).symlink_to(entry)
    site.replicas.append(Replica(site.root / name, site.env | {"TENANTRY_CACHE": str(own)}))
    return site.replicas[-1]


def holder(site, name):
    identity = site.management.get("lease", f"tenantry-site-{name}", "-n", "tenantry")["spec"].get(
        "holderIdentity"
    )
    return next((each for each in site.replicas if each.identity == identity), None)


def free_the_lease(site, name):
    """Saves the wait for it to lapse."""
    patch = json.dumps({"spec": {"holderIdentity": ""}})
    site.management.kubectl(
        "patch", "lease", f"tenantry-site-{name}", "-n=tenantry", "--type=merge", f"--patch={patch}"
    )


@pytest.mark.long
@pytest.mark.minutes(3)
def test_replicas_share_two_sites_and_take_over_from_each_other(site, far):
    each_site_has_one_holder_and_no_process_has_the_other_sites_credential(site, far)
    one_replica_finishes_the_run_of_another_that_was_killed(site)
    a_request_reaches_the_holder_and_sigterm_hands_over(site, far)


def each_site_has_one_holder_and_no_process_has_the_other_sites_credential(site, far):
    replicas = [start(site, "a"), start(site, "b")]
    eventually(lambda: sum(len(each.events("lease-taken")) for each in replicas) == 2)
    site.write_tenant("near", id=1)
    site.write_tenant("far", id=1, site="dc2")
    made, seen = site.remote.push(), set()
    secrets = {
        "near": site.env["NEAR_TOKEN"].partition("=")[2],
        "far": site.env["FAR_TOKEN"].partition("=")[2],
    }

    def both_are_ready():
        for process in (process for each in replicas for process in each.processes()):
            with suppress(psutil.Error):
                text = json.dumps(process.environ())
                seen.add(tuple(name for name, secret in secrets.items() if secret in text))
                assert not any(secret in str(process.cmdline()) for secret in secrets.values())
        return all(replicas[0].tenant(name)["commit"] == made for name in secrets)

    eventually(both_are_ready, 400)
    assert seen - {()} == {("near",), ("far",)}
    assert [each for one in (site, far) for each in one.requests() if each["status"] == 401] == []
    for name, at in (("near", "dc1"), ("far", "dc2")):
        assert [each for each in replicas if each.events("run-began", tenant=name)] == [holder(site, at)]


def one_replica_finishes_the_run_of_another_that_was_killed(site):
    first = holder(site, "dc1")
    (second,) = {*site.replicas} - {first}
    site.write_tenant("near", id=1, pools={"general": {}})
    with site.fault(task="qmcreate", effect="delay", delay=8):
        made = site.remote.push()
        first.wait_for("step-began", commit=made, message="creating VM near-general-1")
        assert second.events(tenant="near") == []
        first.kill()
    eventually(lambda: not first.processes())
    assert second.events(tenant="near") == []
    for name in ("dc1", "dc2"):
        if holder(site, name) is first:
            free_the_lease(site, name)
    view = second.wait_until("near", state="Ready", commit=made)
    assert [run["outcome"] for run in view["runs"]] == ["succeeded", "killed", "succeeded"]
    assert site.vms("near").keys() == site.cluster("near").nodes().keys() == {"near-cp-1", "near-general-1"}
    eventually(lambda: holder(site, "dc1") is holder(site, "dc2") is second)


def a_request_reaches_the_holder_and_sigterm_hands_over(site, far):
    first, second = holder(site, "dc2"), start(site, "c")
    vm = far.vms("far")["far-cp-1"]
    far.admin("PUT", f"{vm['path']}/config", cores=4)
    for action in ("stop", "start"):
        far.admin("POST", f"{vm['path']}/status/{action}")
    second.wait_until("far", state="Drifted")
    before = len(first.events("run-began", tenant="far"))
    assert second.ask("/api/v1/tenants/far/reconcile", "POST").status_code == 202
    first.wait_for("run-ended", before + 1, tenant="far")
    assert second.events("run-began") == []
    first.stop()
    assert {holder(site, "dc1"), holder(site, "dc2")} <= {None, second}
    eventually(lambda: holder(site, "dc1") is holder(site, "dc2") is second)
