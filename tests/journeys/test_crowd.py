"""Four tenants made at once, on a site that has room for three, under its limits."""

from collections import Counter

import pytest

from tests.support.controller import running
from tests.support.site import eventually

NAMES = ["t1", "t2", "t3", "t4"]


@pytest.mark.long
@pytest.mark.minutes(2)
def test_they_share_no_id_address_or_free_memory_and_take_turns_at_the_disks(site):
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["limits"] = {"diskWork": 2, "accessWrites": 1}
    for number, name in enumerate(NAMES, 1):
        site.write_tenant(name, id=number, ccm=False, controlPlane={"memory": "200Gi"})
    busiest = 0

    def have_ended():
        nonlocal busiest
        tasks = site.admin("GET", "/cluster/tasks")
        busiest = max(busiest, sum(row["type"] == "qmcreate" and "endtime" not in row for row in tasks))
        return len(replica.events("run-ended")) == len(NAMES)

    # With slow disks, all three would overlap but for the limit.
    with (
        site.fault(task="qmcreate", effect="delay", delay=12),
        running(site.root / "controller", site.env) as replica,
    ):
        eventually(have_ended, 600)
        states = {each["tenant"]: each["state"] for each in replica.ask("/api/v1/fleet").json()["tenants"]}
    assert Counter(states.values()) == {"Ready": 3, "Failed": 1}
    assert busiest == 2
    live = [name for name in NAMES if states[name] == "Ready"]
    vms = [vm for name in live for vm in site.vms(name).values()]
    for field in ("vmid", "node", "ipconfig0", "smbios1"):
        assert len({vm[field] for vm in vms}) == 3
    only_a_full_refresh_finds_an_opened_firewall(site, live[0], vms[0])


def only_a_full_refresh_finds_an_opened_firewall(site, name, vm):
    site.admin("PUT", f"{vm['path']}/firewall/options", policy_in="ACCEPT")
    with site.no_writes():
        site.tenantry("drift", name, "--check")
        assert "would update Firewall" in site.tenantry("drift", name, "--refresh").stdout
