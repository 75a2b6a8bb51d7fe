from dataclasses import replace

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support import fleets
from tests.support.fleets import EMPTY, applied, host, plan


def test_stored_clusters_depend_on_these_values(tmp_path):
    made = plan(fleets.tenant(tmp_path, pools={"a": {}}))
    assert (made.cluster.endpoint, made.layout.segment.vlan, made.layout.volume_owner) == (
        "https://127.64.1.2:6443",
        1001,
        101999,
    )
    assert [(vm.vmid, str(vm.machine.address)) for vm in made.vms] == [
        (101003, "127.64.1.3"),
        (101010, "127.64.1.10"),
    ]
    assert made.vms[0].machine.identity == "b69582eb-e9f9-53e8-98c7-e9f1fd0840e7"


def test_a_flat_lan_shares_its_subnet_and_gateway(tmp_path):
    network = {"cidr": "127.64.0.0/24", "prefix": 27, "gateway": "127.64.0.1"}
    layout = plan(fleets.tenant(tmp_path, {"network": network})).layout
    assert list(map(str, (layout.subnet, layout.gateway, layout.vip))) == [
        "127.64.0.0/24",
        "127.64.0.1",
        "127.64.0.34",
    ]
    assert layout.segment.vlan is None


def test_a_vm_that_cannot_be_seen_is_not_taken_for_gone(tmp_path):
    acme = fleets.tenant(tmp_path)
    with pytest.raises(TenantryError, match="VMID 101003 is taken"):
        plan(acme, replace(applied(plan(acme)), guests={}, configs={}))


def test_a_renamed_tenant_is_not_told_to_take_another_id_blindly(tmp_path):
    acme = fleets.tenant(tmp_path)
    former = replace(EMPTY, ledgers={"old": plan(acme).ledger})
    with pytest.raises(
        TenantryError, match=r"old is live, and has the VMIDs, the addresses, VLAN 1001 .*renamed"
    ):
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
    stranger = replace(live.configs[101003], description="mine")
    with pytest.raises(TenantryError, match="VM 101003 lacks the mark"):
        plan(acme, replace(live, configs={101003: stranger}))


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
