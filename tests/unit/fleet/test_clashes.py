"""What two tenants' files both claim."""

import pytest

from tenantry.fleet.checks.clashes import find_clashes
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets
from tests.support.work import lines_run

GLOBEX = {"id": 2, "site": "dc1"}


def granted(**grant):
    return {"tenants": {"globex": grant}}


def messages(fleet, name):
    return [f"{fault.field}: {fault.message}" for fault in fleet.findings_for(name)]


@pytest.mark.parametrize(
    ("globex", "site", "shared"),
    [
        (fleets.ACME, {}, "id 1, VMIDs 101000-101999, addresses 127.64.1.0-127.64.1.255, VLAN 1001 on vmbr0"),
        (GLOBEX, granted(network={"vlan": 1001}), "VLAN 1001 on vmbr0"),
        (GLOBEX, granted(network={"subnet": "127.64.1.128/25"}), "subnet 127.64.1."),
        (GLOBEX, granted(volumes={"type": "zfspool", "pool": "tank//acme/"}), "ZFS dataset tank/acme"),
        (
            GLOBEX,
            {
                "network": {"cidr": "127.64.0.0/16", "zone": "zz", "vnet": "t{id}"},
                **granted(network={"zone": "zz", "vnet": "t1"}),
            },
            "VNet t1",
        ),
    ],
)
def test_a_clash_is_one_fault_in_each_file_which_names_the_other(tmp_path, globex, site, shared):
    fleet = load_fleet(fleets.write(tmp_path, {"acme": fleets.ACME, "globex": globex}, site))
    for name, other in (("acme", "globex"), ("globex", "acme")):
        (message,) = messages(fleet, name)
        assert shared in message
        assert f"shared with {tmp_path}/tenants/{other}.yaml:" in message


@pytest.mark.parametrize(
    ("second", "number", "shared"),
    [
        ({"vmidBase": 99500, "network": {"cidr": "127.65.0.0/16"}}, 2, "VMIDs"),
        ({"endpoint": "https://127.0.0.2:1"}, 1, "addresses"),
        ({"endpoint": "https://127.0.0.2:1", "network": {"cidr": "127.65.0.0/16"}}, 1, None),
    ],
)
def test_sites_share_vmids_only_on_one_cluster_but_addresses_always(tmp_path, second, number, shared):
    sites = {"dc1": fleets.SITE, "dc2": {**fleets.SITE, **second}}
    fleet = load_fleet(
        fleets.write(tmp_path, {"acme": fleets.ACME, "globex": {"id": number, "site": "dc2"}}, sites=sites)
    )
    assert [each.split()[1] for each in messages(fleet, "globex")] == ([shared] if shared else [])


def test_tenants_on_a_flat_lan_share_its_subnet(tmp_path):
    network = {"cidr": "127.64.0.0/24", "prefix": 27, "gateway": "127.64.0.1"}
    fleet = load_fleet(fleets.write(tmp_path, {"acme": fleets.ACME, "globex": GLOBEX}, {"network": network}))
    assert messages(fleet, "acme") == messages(fleet, "globex") == []


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        (
            {"pools": {"a": {"addresses": ["127.64.1.200"]}}},
            "pools.a.addresses[0]: address 127.64.1.200 would be",
        ),
        (
            {"serviceSubnet": "127.64.1.0/24"},
            "serviceSubnet: 127.64.1.0/24 overlaps the addresses 127.64.1.0-",
        ),
        ({"id": 1, "poolz": {}}, "id: id 1, "),
    ],
)
def test_a_file_that_reaches_into_a_neighbour_names_it_and_does_not_block_it(tmp_path, fields, fault):
    fleet = load_fleet(fleets.write(tmp_path, {"acme": fleets.ACME, "globex": {**GLOBEX, **fields}}))
    assert any(each.startswith(fault) and "acme.yaml" in each for each in messages(fleet, "globex"))
    assert messages(fleet, "acme") == []


def test_an_id_inside_the_fleets_service_range_is_that_tenants_fault_alone(tmp_path):
    tenants = {"acme": fleets.ACME, "globex": {**GLOBEX, "id": 16, "serviceSubnet": "127.99.0.0/20"}}
    fleet = load_fleet(fleets.write(tmp_path, tenants, defaults={"serviceSubnet": "127.64.16.0/20"}))
    assert messages(fleet, "acme") == []
    assert "lie in the serviceSubnet of" in messages(fleet, "globex")[0]


def test_the_check_is_linear_when_each_tenant_has_its_own_pod_subnet(tmp_path):
    tenants = {f"t{n}": {"id": n, "site": "dc1", "podSubnet": f"10.200.{n}.0/24"} for n in range(1, 81)}
    loaded = list(load_fleet(fleets.write(tmp_path, tenants)).tenants.values())

    def work(count):
        return lines_run(lambda: dict(find_clashes(loaded[:count], [])))

    assert len(loaded) == 80
    assert work(80) < 4.2 * work(20)


def test_every_tenant_inside_the_fleets_range_is_told(tmp_path):
    own = {"serviceSubnet": "127.99.0.0/20"}
    tenants = {"acme": fleets.ACME, **{f"t{n}": {"id": n, "site": "dc1", **own} for n in (15, 16, 31, 32)}}
    fleet = load_fleet(fleets.write(tmp_path, tenants, defaults={"serviceSubnet": "127.64.16.0/20"}))
    assert [name for name in fleet.names() if fleet.findings_for(name)] == ["t16", "t31"]
