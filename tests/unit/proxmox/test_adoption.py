from dataclasses import replace

import pytest

from tenantry.sites import kind_of
from tenantry.sites.proxmox.state import RESOURCE_TYPES
from tests.support import fleets

TYPES = {each.label: token for token, each in RESOURCE_TYPES.items()}
CCM = "tenantry-acme-ccm@pve"
SECRET = {"token_id": f"{CCM}!g0", "token_secret": "1234", "kubeconfig": "the ccm's"}


@pytest.fixture
def site(tmp_path):
    """Has acme-cp-1 as VM 101003, and acme-web-1 as 101010."""
    return fleets.applied(fleets.plan(fleets.tenant(tmp_path, pools={"web": {}})))


def adoption(tmp_path, site, **fields):
    acme = fleets.tenant(tmp_path, **{"pools": {"web": {}}, **fields})
    secrets = {"ccm": SECRET}
    return kind_of(acme.site).adoption(fleets.plan(acme, site), site, lambda name: secrets.get(name, {}))


def vm(found, vmid):
    declared = {"vmId": float(vmid), "cpu": {"cores": 8}, "memory": {"dedicated": 1}, "disks": [{"size": 90}]}
    return found.find(TYPES["VM"], declared)


def test_a_vm_is_found_with_the_size_that_it_has_and_one_that_is_yet_to_be_made_is_not(tmp_path, site):
    found = adoption(tmp_path, site, pools={"web": {"count": 2, "cpu": 8, "disk": "90Gi"}})
    assert (vm(found, 101010).id, vm(found, 101011)) == ("101010", None)
    assert vm(found, 101010).properties == {
        "cpu": {"cores": 2},
        "memory": {"dedicated": 4096},
        "disks": [{"size": 20}],
    }
    assert found.find(TYPES["Firewall"], {"vmid": 101011}) is None


def test_what_is_on_a_host_that_is_down_is_taken_to_exist(tmp_path, site):
    down = site.guests[101010].host
    hosts = tuple(replace(host, online=host.name != down) for host in site.hosts)
    configs = {vmid: config for vmid, config in site.configs.items() if site.guests[vmid].host != down}
    found = adoption(tmp_path, replace(site, hosts=hosts, configs=configs))
    image = {"nodeName": down, "datastoreId": "local", "contentType": "import", "fileName": "talos.qcow2"}
    kept = [
        vm(found, 101010),
        found.find(TYPES["Firewall"], {"vmid": 101010}),
        found.find(TYPES["Image"], image),
    ]
    assert [each.is_reachable for each in kept] == [False] * 3
    assert kept[0].properties["disks"] == [{"size": 20}]


def test_the_token_in_use_is_found_although_the_files_rotate_it(tmp_path, site):
    found = adoption(tmp_path, site, rotation="2027")
    token = found.find(TYPES["Token"], {"user": CCM, "name": "g1"}).properties
    assert (token["name"], token["value"].get_secret_value()) == ("g0", f"{CCM}!g0=1234")
    acl = found.find(TYPES["ACL"], {"path": "/pool/p", "roleId": "R", "tokenId": f"{CCM}!g1"})
    assert (acl.id, acl.properties) == (f"/pool/p?{CCM}!g0?R", {"tokenId": f"{CCM}!g0"})
    assert (found.kubeconfig_of("tenantry:ccm"), found.kubeconfig_of("admin")) == ("the ccm's", None)


def test_a_token_whose_secret_is_gone_is_made_again_with_its_acls(tmp_path, site):
    found, user = adoption(tmp_path, site), "tenantry-acme-csi@pve"
    assert found.find(TYPES["Token"], {"user": user, "name": "g0"}) is None
    assert found.find(TYPES["ACL"], {"path": "/pool/p", "roleId": "R", "tokenId": f"{user}!g0"}) is None
    assert found.find(TYPES["ACL"], {"path": "/pool/p", "roleId": "R", "userId": user})
    assert [user in warning for warning in found.warnings()] == [True]


def test_without_a_serial_only_a_copy_of_the_live_ledger_is_current(tmp_path, site):
    found = adoption(tmp_path, site)
    earlier = fleets.applied(fleets.plan(fleets.tenant(tmp_path)))
    assert found.is_current(site.ledger.encode())
    assert not found.is_current(earlier.ledger.encode())
