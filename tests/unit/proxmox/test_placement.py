import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenantry.fleet.findings import RefusalError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.values import GIB
from tenantry.sites import kind_of
from tenantry.sites.plans import PlanContext
from tenantry.sites.proxmox.plan.snapshot import Guest, Interface
from tests.support import fleets
from tests.support.fleets import EMPTY, applied, host, plan, seen_by, storage, warnings, without_vm

WORKER = 101010
POOL = st.builds(
    dict,
    count=st.integers(0, 4),
    cpu=st.sampled_from([1, 4, 12]),
    memory=st.sampled_from(["2Gi", "8Gi", "24Gi"]),
    disk=st.sampled_from(["20Gi", "100Gi"]),
)
# The pools come in any order.
TENANT = st.builds(
    dict,
    controlPlane=st.builds(dict, count=st.sampled_from([1, 3, 5])),
    pools=st.dictionaries(st.sampled_from("abcd"), POOL),
)
EDITS = st.lists(st.tuples(st.sampled_from([1, 2, 3]), TENANT), min_size=2, max_size=6)
HOSTS = st.lists(
    st.tuples(
        st.sampled_from([16, 64, 128]),
        st.integers(0, 12),
        st.sampled_from([4, 16]),
        st.sampled_from([200, 900]),
    ),
    min_size=1,
    max_size=4,
)


def site_of(sizes):
    return on(
        *(
            host(f"pve{n}", memory, used, cpus, storages=disks(size=disk * GIB))
            for n, (memory, used, cpus, disk) in enumerate(sizes, 1)
        )
    )


def on(*hosts):
    return replace(EMPTY, hosts=hosts)


def disks(**changes):
    return {"local": storage("import"), "local-lvm": storage("images", **changes)}


def numbered(folder, number, site=None, **fields):
    name = f"t{number}"
    return load_fleet(
        fleets.write(folder / name, {name: {"id": number, "site": "dc1", **fields}}, site)
    ).tenant(name)


def given_to_nodes(made):
    return {vm.machine.name: (vm.vmid, vm.machine.address, vm.machine.identity, vm.host) for vm in made.vms}


def refusal(acme, snapshot, *earlier):
    with pytest.raises(RefusalError) as raised:
        plan(acme, snapshot, *earlier)
    return str(raised.value)


def assert_within_limits(site, ledgers, memory_ratio):
    """Worked out from the ledgers alone."""
    taken = [Counter(), Counter(), Counter()]
    for entry in (each for ledger in ledgers for each in ledger.nodes.values() if not each.retired):
        for total, amount in zip(taken, entry.size, strict=True):
            total[entry.host] += amount
    for each in (each for each in site.hosts if taken[0][each.name]):
        assert taken[0][each.name] <= each.figures.cpus * 4
        assert taken[1][each.name] * 2**20 + each.figures.used_memory <= each.figures.memory * memory_ratio
        assert taken[2][each.name] * GIB <= each.storages["local-lvm"].size


@given(edits=EDITS)
def test_what_was_allocated_stays_whichever_pools_and_tenants_come_and_go(tmp_path_factory, edits):
    site, nodes = on(*(host(name, 2048, cpus=512, storages=disks(size=2**50)) for name in "xyz")), {}
    for number, fields in edits:
        tenant = numbered(tmp_path_factory.getbasetemp() / "edits", number, **fields)
        made = plan(tenant, seen_by(tenant.name, site))
        now, before, site = given_to_nodes(made), nodes.get(number, {}), applied(made, site)
        assert all(now[name] == before[name] for name in now.keys() & before.keys())
        assert plan(tenant, site).ledger == site.ledger
        nodes[number] = now
        everyone = [given for each in nodes.values() for given in each.values()]
        assert all(len({each[part] for each in everyone}) == len(everyone) for part in range(3))


@given(sizes=HOSTS, edits=EDITS, ratio=st.sampled_from([1, 1.5]))
def test_no_run_takes_a_host_beyond_its_limits(tmp_path_factory, sizes, edits, ratio):
    site, settings = site_of(sizes), {"overcommit": {"memory": ratio}}
    for number, fields in edits:
        tenant = numbered(tmp_path_factory.getbasetemp() / "limits", number, settings, **fields)
        with suppress(RefusalError):
            site = applied(plan(tenant, seen_by(tenant.name, site)), site)
        assert_within_limits(site, site.ledgers.values(), ratio)


@given(sizes=HOSTS, tenants=st.lists(TENANT, min_size=2, max_size=5))
def test_the_tenants_of_one_run_share_no_free_space(tmp_path_factory, sizes, tenants):
    site, plans = site_of(sizes), []
    for number, fields in enumerate(tenants, 1):
        with suppress(RefusalError):
            plans.append(
                plan(numbered(tmp_path_factory.getbasetemp() / "run", number, **fields), site, *plans)
            )
    assert_within_limits(site, [each.ledger for each in plans], 1)


@given(sizes=HOSTS, fields=TENANT)
def test_control_plane_nodes_are_apart_or_the_plan_names_every_other_host(tmp_path_factory, sizes, fields):
    site = site_of(sizes)
    with suppress(RefusalError):
        made = plan(numbered(tmp_path_factory.getbasetemp() / "spread", 1, **fields), site)
        hosts = [vm.host for vm in made.vms if vm.machine.is_control_plane]
        said = warnings(made, "control-plane-crowded")
        assert bool(said) == (len(set(hosts)) < len(hosts))
        assert all(
            f"{each.name}: it has" in text for text in said for each in site.hosts if each.name not in hosts
        )


def test_a_host_is_filled_to_its_limit_and_no_further(tmp_path):
    site = on(host("pve1", memory=32, used=4))
    assert len(plan(fleets.tenant(tmp_path, pools={"a": {"count": 6}}), site).vms) == 7
    reason = "pve1: it has 0Gi of memory left, not 4Gi (32Gi times `overcommit.memory` 1, less 32Gi)"
    assert reason in refusal(fleets.tenant(tmp_path, pools={"a": {"count": 7}}), site)


def test_when_nothing_fits_each_host_gives_its_reason(tmp_path):
    hosts = {
        "it is not among the site's `hosts`": host("other"),
        "it is offline": host("pve1", online=False),
        "lacks Sys.Audit on /nodes": host("pve2", figures=None),
        "storage local is not enabled there": host("pve3", storages={}),
        "is of type cephfs, which cannot hold images": host("pve4", storages=disks(kind="cephfs")),
        "it has no bridge vmbr0": host("pve5", interfaces={}),
        "vmbr0 is of type bond, not a bridge": host("pve6", interfaces={"vmbr0": Interface("bond")}),
        "does not carry VLAN 1001": host("pve7", interfaces={"vmbr0": Interface("bridge", (range(2, 100),))}),
        "it has no ZFS dataset tank/acme": host("pve8", datasets={"tank": 1}),
        "1Gi of memory left, not 4Gi": host("pve9", memory=8, used=7),
        "5Gi on local-lvm left, not 20Gi": host("pve10", storages=disks(size=50 * GIB, used=45 * GIB)),
        "cannot start a VM with 2": host("pve11", cpus=1),
    }
    lines = refusal(fleets.tenant(tmp_path, {"hosts": ["pve*"]}), on(*hosts.values())).splitlines()
    assert "no host can take acme-cp-1" in lines[1]
    for reason, each in hosts.items():
        assert any(line.startswith(f"  - {each.name}: ") and reason in line for line in lines), reason


def test_a_neighbours_vm_counts_from_when_its_ledger_names_it(tmp_path):
    site, big = on(host("pve1", memory=64)), {"controlPlane": {"memory": "40Gi"}}
    first = plan(numbered(tmp_path, 1, **big), site)
    assert "24Gi of memory left" in refusal(
        numbered(tmp_path, 2, **big), replace(site, ledgers={"t1": first.ledger})
    )
    assert "24Gi of memory left" in refusal(numbered(tmp_path, 2, **big), site, first)
    assert "24Gi of memory left" in refusal(
        numbered(tmp_path, 2, **big), seen_by("t2", applied(first, site)), first
    )


def test_a_guest_that_is_not_ours_counts_once_if_seen_and_by_its_use_if_hidden(tmp_path):
    acme, site = (
        fleets.tenant(tmp_path, controlPlane={"memory": "60Gi"}),
        on(host("pve1", memory=64, used=10)),
    )
    assert "54Gi of memory left" in refusal(acme, site)
    stranger = Guest(100, "pve1", None, "running", 2, 16 * GIB, 8 * GIB)
    assert "46Gi of memory left" in refusal(acme, replace(site, guests={100: stranger}))


def test_thin_boot_disks_count_in_full_beside_what_strangers_use(tmp_path):
    site = replace(
        on(host("pve1", storages=disks(size=100 * GIB, used=70 * GIB))),
        foreign_disks={("local-lvm", "pve1"): 500 * GIB},
    )
    live = applied(plan(numbered(tmp_path, 1), site), site)
    assert "10Gi on local-lvm left" in refusal(numbered(tmp_path, 2), seen_by("t2", live))


def test_shared_boot_disks_are_one_budget(tmp_path):
    hosts = (host(name, storages=disks(shared=True, size=50 * GIB)) for name in ("pve1", "pve2", "pve3"))
    assert "pve1, pve2, pve3: it has 10Gi on" in refusal(
        fleets.tenant(tmp_path, controlPlane={"count": 3}), on(*hosts)
    )


def test_a_vm_grows_only_if_its_host_has_room(tmp_path):
    site = on(host("pve1", memory=32), host("pve2", memory=16))
    live = applied(plan(fleets.tenant(tmp_path), site), site)
    assert plan(fleets.tenant(tmp_path, controlPlane={"memory": "32Gi"}), live).new_machines == {}
    assert "acme-cp-1 cannot grow" in refusal(fleets.tenant(tmp_path, controlPlane={"memory": "33Gi"}), live)


def test_a_host_that_filled_up_stops_no_run_that_adds_nothing(tmp_path):
    acme = fleets.tenant(tmp_path)
    live = applied(plan(acme))
    assert plan(acme, replace(live, hosts=(host("pve1", used=256),))).ledger == live.ledger


def test_the_program_takes_the_host_that_the_runner_chose_if_it_fits(tmp_path):
    acme, earlier = fleets.tenant(tmp_path), PlanContext(placement={"acme-cp-1": "pve3"})
    assert kind_of(acme.site).plan(acme, EMPTY, earlier).new_machines == {"acme-cp-1": "pve3"}
    assert kind_of(acme.site).plan(acme, on(host("pve1"), host("pve3", used=255)), earlier).new_machines == {
        "acme-cp-1": "pve1"
    }


def test_a_migrated_vm_stays_and_counts_where_it_is(tmp_path):
    site = on(host("pve1", memory=16), host("pve2", memory=16))
    live = applied(plan(fleets.tenant(tmp_path, controlPlane={"memory": "12Gi"}), site), site)
    moved = replace(live, guests={101003: replace(live.guests[101003], host="pve2")})
    grown = fleets.tenant(tmp_path, controlPlane={"memory": "12Gi"}, pools={"a": {"memory": "12Gi"}})
    assert plan(grown, moved).new_machines == {"acme-a-1": "pve1"}


@pytest.fixture
def lost_worker(tmp_path):
    """Its VM was made on pve2."""
    acme = fleets.tenant(tmp_path, pools={"a": {}})
    live = applied(plan(acme))
    assert live.guests[WORKER].host == "pve2"
    return acme, without_vm(WORKER, live)


@pytest.mark.parametrize(
    ("holding", "chosen"), [((), "pve2"), (("pve3",), "pve3"), (("pve2", "pve3"), "pve2")]
)
def test_a_replacement_worker_goes_to_its_volumes(lost_worker, holding, chosen):
    acme, site = lost_worker
    assert plan(acme, replace(site, hosts_with_detached_volumes=frozenset(holding))).new_machines == {
        "acme-a-1": chosen
    }


def test_it_follows_volumes_that_were_made_after_a_migration(lost_worker):
    acme, site = lost_worker
    site = replace(site, hosts_with_detached_volumes=frozenset(["pve3"]))
    former_is_down = host("pve1"), host("pve2", online=False), host("pve3")
    assert plan(acme, replace(site, hosts=former_is_down)).new_machines == {"acme-a-1": "pve3"}
    assert "must go to pve3" in refusal(acme, replace(site, hosts=(*EMPTY.hosts[:2], host("pve3", used=255))))


@pytest.mark.parametrize("home", [host("pve2", used=255), host("pve2", online=False)])
def test_it_goes_elsewhere_only_when_the_operator_says_so(tmp_path, lost_worker, home):
    acme, site = lost_worker
    site = replace(
        site,
        hosts=(host("pve1"), home),
        local_volumes={"pve2": ("tenantry-acme:vm-1-pvc-a",)} if home.online else {},
        hosts_with_detached_volumes=frozenset(["pve2"] * home.online),
    )
    assert re.search(r"must go to pve2.*\n  - pve2: it (has 1Gi|is offline)", refusal(acme, site))
    made = plan(fleets.tenant(tmp_path, {"hosts": ["pve1"]}, pools={"a": {}}), site)
    assert made.new_machines == {"acme-a-1": "pve1"}
    assert bool(warnings(made, "volumes-stranded")) == home.online
