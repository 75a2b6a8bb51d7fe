"""Five tenants made at once, on a site that has room for no more, under its caps."""

import json
from collections import Counter

import pytest

from tests.support.controller import Remote, running
from tests.support.site import eventually, started

NAMES = [f"t{number}" for number in range(1, 7)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("crowd"), "--no-management", "--hosts=5") as site:
        yield site


def test_they_share_no_id_address_or_free_memory_and_take_turns_at_the_disks(site):
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["limits"] = {"diskWork": 2, "accessWrites": 1}
    for number, name in enumerate(NAMES, 1):
        site.write_tenant(name, id=number, controlPlane={"memory": "200Gi"})
    Remote(site)
    busiest = 0

    def have_ended():
        nonlocal busiest
        tasks = site.admin("GET", "/cluster/tasks")
        busiest = max(busiest, sum(row["type"] == "qmcreate" and "endtime" not in row for row in tasks))
        return len(replica.events("run-ended")) == len(NAMES)

    with (
        site.fault(task="qmcreate", effect="delay", delay=12),
        running(site.root / "log", site.env) as replica,
    ):
        eventually(have_ended, 600)
        states = {each["tenant"]: each["state"] for each in replica.ask("/api/v1/fleet").json()["tenants"]}
        assert replica.ask("/", headers={"Host": "example.com"}).status_code == 403
        from_a_page = {"Origin": "https://example.com"}
        assert replica.ask("/api/v1/tenants/t1/reconcile", "POST", headers=from_a_page).status_code == 403
    assert Counter(states.values()) == {"Ready": 5, "Failed": 1}
    assert busiest == 2
    vms = [vm for name in NAMES if states[name] == "Ready" for vm in site.vms(name).values()]
    for field in ("vmid", "node", "ipconfig0", "smbios1"):
        assert len({vm[field] for vm in vms}) == 5


def test_the_bulk_read_finds_each_kind_of_drift_in_the_same_few_requests(site):
    live = [row["poolid"].partition("/")[2] for row in site.admin("GET", "/pools")][1:]
    deleted, stopped, resized, unpooled, untouched = (site.vms(name)[f"{name}-cp-1"] for name in live)
    site.admin("PUT", f"{resized['path']}/config", cores=8)
    for vm in (deleted, stopped, resized):
        site.admin("POST", f"{vm['path']}/status/stop")
    site.admin("POST", f"{resized['path']}/status/start")
    site.admin("DELETE", deleted["path"])
    site.admin("PUT", "/pools", poolid=f"tenantry/{live[3]}", vms=unpooled["vmid"], delete=1)
    site.admin("PUT", f"{untouched['path']}/firewall/options", policy_in="ACCEPT")
    before = len(site.requests())
    report = json.loads(site.tenantry("drift", *live, "--check", "--json", expect=3).stdout)["tenants"]
    assert [each["method"] for each in site.requests()[before:]] == ["GET"] * 5
    words = [
        "not in the tenant's pool",
        "is stopped",
        "has 8 vCPUs and 200Gi, not 2 and",
        "not in the tenant's pool",
    ]
    assert all(text in "".join(each["drift"]) for each, text in zip(report[:4], words, strict=True))
    assert report[4]["drift"] == []
    with site.no_writes():
        assert "would update Firewall" in site.tenantry("drift", live[4], "--refresh").stdout
