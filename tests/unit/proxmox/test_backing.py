from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from tenantry.fleet.findings import RefusalError
from tests.support import fleets
from tests.support.fleets import EMPTY, applied, host, plan, storage, warnings

CAPPED, UNCAPPED, ABSENT = {"tank": 9, "tank/acme": 5}, {"tank": 9, "tank/acme": 9}, {"tank": 9}


def with_datasets(*each, before=EMPTY):
    return replace(before, hosts=tuple(host(f"pve{n}", datasets=found) for n, found in enumerate(each, 1)))


def codes(made):
    return [(finding.severity, finding.code) for finding in made.warnings]


def test_a_missing_dataset_is_refused_with_the_command_that_makes_it(tmp_path):
    with pytest.raises(RefusalError, match=r"on pve1, pve2\. .*\n +zfs create -p -o quota=500G tank/acme"):
        plan(fleets.tenant(tmp_path), with_datasets(ABSENT, ABSENT))


def test_a_host_without_it_is_passed_over_unless_it_has_a_node(tmp_path):
    acme = fleets.tenant(tmp_path)
    made = plan(acme, with_datasets(ABSENT, CAPPED))
    assert made.new_machines == {"acme-cp-1": "pve2"}
    assert "does not exist on pve1" in warnings(made, "backing-missing")[0]
    with pytest.raises(RefusalError, match="does not exist on pve2"):
        plan(acme, with_datasets(CAPPED, ABSENT, before=applied(made)))


def test_a_missing_ceph_pool_is_refused(tmp_path):
    acme = fleets.tenant(tmp_path, {"volumes": {"type": "rbd", "pool": "k8s-{tenant}", "size": "1Gi"}})
    with pytest.raises(
        RefusalError, match=r"create k8s-acme\n +ceph osd pool set-quota k8s-acme max_bytes 1073741824"
    ):
        plan(acme, replace(EMPTY, ceph_pools=frozenset({"other"})))
    assert codes(plan(acme, replace(EMPTY, ceph_pools=frozenset({"k8s-acme"})))) == [
        ("unverified", "backing-uncapped")
    ]


def test_a_capped_dataset_on_the_only_host_gets_no_warning(tmp_path):
    assert plan(fleets.tenant(tmp_path), with_datasets(CAPPED)).warnings == ()


def test_an_uncapped_and_host_local_one_gets_two_until_they_are_acknowledged(tmp_path):
    site = with_datasets(CAPPED, UNCAPPED)
    made = plan(fleets.tenant(tmp_path), site)
    assert codes(made) == [("warning", "backing-host-local"), ("warning", "backing-uncapped")]
    assert "on pve2: " in warnings(made, "backing-uncapped")[0]
    volumes = {**fleets.SITE["volumes"], "acknowledged": ["uncapped", "host-local"]}
    assert plan(fleets.tenant(tmp_path, {"volumes": volumes}), site).warnings == ()


def test_a_namespace_is_uncapped_and_so_is_a_directory_that_is_no_file_system(tmp_path):
    rbd = fleets.tenant(tmp_path, {"volumes": {"type": "rbd", "pool": "k8s", "namespace": "{tenant}"}})
    assert codes(plan(rbd))[0] == ("unverified", "backing-missing")
    assert codes(plan(rbd, replace(EMPTY, ceph_pools=frozenset({"k8s"})))) == [
        ("warning", "backing-uncapped")
    ]
    acme = fleets.tenant(tmp_path, {"volumes": {"type": "dir", "path": "/srv/{tenant}"}})
    for own, expected in ((storage("images"), 1), (storage("images", size=1), 0)):
        only = host("pve1", storages={**host("").storages, "tenantry-acme": own})
        assert len(plan(acme, replace(EMPTY, hosts=(only,))).warnings) == expected


@pytest.mark.parametrize(
    ("site", "owner"),
    [
        (replace(EMPTY, answering=frozenset({IPv4Address("127.64.1.3")})), "a machine that answers"),
        (
            replace(EMPTY, hosts=(host("pve1", addresses=frozenset({IPv4Address("127.64.1.170")})),)),
            "host pve1",
        ),
    ],
)
def test_an_address_that_another_machine_has_is_refused(tmp_path, site, owner):
    with pytest.raises(RefusalError, match=f"but {owner}"):
        plan(fleets.tenant(tmp_path), site)
