from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import TenantryError
from fleet.sites.proxmox import ledger
from tests.support import fleets
from tests.support.fleets import EMPTY, applied, host, plan

POOLS = st.dictionaries(st.sampled_from("abcd"), st.builds(dict, count=st.integers(0, 4)))
EDITS = st.lists(st.tuples(st.sampled_from([1, 3, 5]), POOLS), min_size=2, max_size=4)


def given_to_nodes(made):
    return {vm.machine.name: (vm.vmid, vm.machine.address, vm.machine.identity, vm.host) for vm in made.vms}


@given(edits=EDITS)
def test_what_was_allocated_stays_and_nothing_is_shared(tmp_path_factory, edits):
    snapshot, before = EMPTY, {}
    for count, pools in edits:
        acme = fleets.tenant(
            tmp_path_factory.getbasetemp() / "edits", controlPlane={"count": count}, pools=pools
        )
        made = plan(acme, snapshot)
        now, snapshot = given_to_nodes(made), applied(made)
        assert all(now[name] == before[name] for name in now.keys() & before.keys())
        assert all(len({each[part] for each in now.values()}) == len(now) for part in range(3))
        assert plan(acme, snapshot).ledger == snapshot.ledger
        before = now


def test_stored_clusters_depend_on_these_values(tmp_path):
    made = plan(fleets.tenant(tmp_path, pools={"a": {}}))
    assert (made.cluster.endpoint, made.layout.vlan, made.layout.volume_owner) == (
        "https://127.64.1.2:6443",
        1001,
        101999,
    )
    assert [(vm.vmid, str(vm.machine.address)) for vm in made.vms] == [
        (101003, "127.64.1.3"),
        (101010, "127.64.1.10"),
    ]
    assert made.vms[0].machine.identity == "b69582eb-e9f9-53e8-98c7-e9f1fd0840e7"


def test_a_ledger_of_format_1_opens():
    stored = (
        '{"ca":"ab","contract":"v1.12","fixed":{"vmids":"101000"},"nodes":{"acme-cp-1":{"host":"pve1","slot":3}},'
        '"software":{"talos":"1.12.6"},"tenant":"acme","tenantry":1,"token_generation":0,"volumes":null}'
    )
    assert ledger.decode(stored, "acme").vmids == {"acme-cp-1": 101003}
    assert ledger.decode(stored, "acme").encode() == stored


@pytest.mark.parametrize(
    ("comment", "reason"), [("", "not acme's ledger"), ('{"tenantry": 2}', "newer Tenantry")]
)
def test_an_unreadable_ledger_stops_the_run(comment, reason):
    with pytest.raises(TenantryError, match=reason):
        ledger.decode(comment, "acme")


def test_a_flat_lan_shares_its_subnet_and_gateway(tmp_path):
    network = {"cidr": "127.64.0.0/24", "prefix": 27, "gateway": "127.64.0.1"}
    layout = plan(fleets.tenant(tmp_path, {"network": network})).layout
    assert list(map(str, (layout.subnet, layout.gateway, layout.vip))) == [
        "127.64.0.0/24",
        "127.64.0.1",
        "127.64.0.34",
    ]
    assert layout.vlan is None


def test_control_plane_nodes_share_a_host_only_with_a_warning(tmp_path):
    acme = fleets.tenant(tmp_path, controlPlane={"count": 3})
    assert (len({vm.host for vm in plan(acme).vms}), plan(acme).warnings) == (3, ())
    assert (
        "3 control-plane nodes share host pve1"
        in plan(acme, replace(EMPTY, hosts=(host("pve1"),))).warnings[0]
    )


def test_when_no_host_fits_each_gives_its_reason(tmp_path):
    hosts = host("pve1", online=False), host("pve2", free_memory=None), host("pve3", storages={})
    with pytest.raises(
        TenantryError, match=r"(?s)pve1: it is offline.*lacks Sys.Audit.*pve3: storage local is not"
    ):
        plan(fleets.tenant(tmp_path), replace(EMPTY, hosts=hosts))


def test_a_vm_that_cannot_be_seen_is_not_taken_for_gone(tmp_path):
    acme = fleets.tenant(tmp_path)
    with pytest.raises(TenantryError, match="VMID 101003 is taken"):
        plan(acme, replace(applied(plan(acme)), vms={}))


def test_a_renamed_tenant_is_not_told_to_take_another_id_blindly(tmp_path):
    acme = fleets.tenant(tmp_path)
    live = applied(plan(acme))
    former = replace(live, ledger=None, vms={101003: replace(live.vms[101003], pool="tenantry/old")})
    with pytest.raises(TenantryError, match=r"is tenant old's\. A tenant cannot be renamed"):
        plan(acme, former)


def test_a_shared_image_is_one_download_by_any_host_that_is_up(tmp_path):
    storages = {**host("").storages, "local": replace(host("").storages["local"], shared=True)}
    hosts = (
        host("pve1", online=False, storages={}),
        *(host(name, storages=storages) for name in ("pve2", "pve3")),
    )
    made = plan(fleets.tenant(tmp_path, controlPlane={"count": 3}), replace(EMPTY, hosts=hosts))
    assert {(vm.image.host, vm.image.shared) for vm in made.vms} == {("pve2", True)}


def test_a_vm_without_the_mark_is_refused(tmp_path):
    acme = fleets.tenant(tmp_path)
    live = applied(plan(acme))
    stranger = replace(live.vms[101003], config=replace(live.vms[101003].config, description="mine"))
    with pytest.raises(TenantryError, match="VM 101003 lacks the mark"):
        plan(acme, replace(live, vms={101003: stranger}))


def test_a_second_definition_over_the_same_backing_is_refused(tmp_path):
    with pytest.raises(TenantryError, match="ZFS dataset tank/acme is already behind storage old"):
        plan(
            fleets.tenant(tmp_path),
            replace(EMPTY, storages={"old": {"type": "zfspool", "pool": "tank/acme"}}),
        )


def test_turning_csi_off_keeps_the_storage(tmp_path):
    live = applied(plan(fleets.tenant(tmp_path)))
    after = plan(fleets.tenant(tmp_path, csi=False), live)
    assert after.ledger.volumes == {"type": "zfspool", "pool": "tank/acme"}
    assert [identity.controller for identity in after.identities] == ["ccm"]
