"""A site that is slow in the ways that real ones are, under the real plugins."""

import pytest

pytestmark = pytest.mark.long

LOCKED = "cfs-lock 'file-user_cfg' error: got lock request timeout"


@pytest.mark.minutes(2)
def test_a_first_run_gets_past_a_busy_site(site):
    site.write_tenant("acme", id=1, ccm=False, pools={"general": {"count": 1}})
    a_lock_timeout_and_the_drive_that_it_leaves_stop_no_run(site)
    a_vm_that_ha_manages_is_resized_and_destroyed(site)


def a_lock_timeout_and_the_drive_that_it_leaves_stop_no_run(site):
    with site.fault(task="pooljoin", message=LOCKED, times=1):
        done = site.tenantry("up", "acme")
    assert (done.stdout + done.stderr).count("starting again, after") == 1
    assert {vm["status"] for vm in site.vms("acme").values()} == {"running"}
    assert site.changes("preview", "acme", "--refresh") == []


def a_vm_that_ha_manages_is_resized_and_destroyed(site):
    site.admin("POST", "/cluster/ha/resources", sid="vm:101010")
    site.write_tenant("acme", id=1, ccm=False, pools={"general": {"count": 1, "cpu": 6}})
    site.tenantry("up", "acme")
    worker = site.vms("acme")["acme-general-1"]
    status = site.admin("GET", f"{worker['path']}/status/current")
    assert (status["cpus"], status["status"]) == (6, "running")
    site.tenantry("destroy", "acme", "--yes")
    assert site.admin("GET", "/cluster/resources", type="vm") == []
