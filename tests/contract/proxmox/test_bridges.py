"""A bridge that is not VLAN-aware is used if Proxmox can make the interfaces for the tenant's VLAN on it."""

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.proxmox_site import SiteOptions, failures_by_code

pytestmark = pytest.mark.parametrize("proxmox", [SiteOptions(hosts=1)], ids=str, indirect=True)


def bridge(ports):
    return {"type": "bridge", "bridge_ports": ports}


def vlan(**settings):
    return {"type": "vlan", "vlan-raw-device": "eno1", "vlan-id": "1001", **settings}


def rewire(site, name, interfaces):
    site.read_without_http()
    site.datacenter.networks["pve1"].interfaces |= {name: bridge("eno1"), **interfaces}
    site.configure(network={"bridge": name})
    site.as_root(f"pveum acl modify /sdn/zones/localnetwork/{name} --roles PVESDNUser --users {site.user}")
    site.write_tenant("acme", id=1)


@pytest.mark.parametrize(
    ("name", "interfaces"),
    [
        ("vmbr0", {}),
        ("vmbr0", {"vmbr0": bridge("enp129s0f0")}),
        ("vmbr0", {"eno1.1001": vlan(), "vmbr0v1001": bridge("eno1.1001")}),
        ("vmbr0", {"vmbr2": bridge("eno1.1002")}),
        ("vmbr0", {"vmbr0": bridge("enp129s0f0np0") | {"bridge_vlan_aware": 1}}),
        ("vmbr0", {"vmbr0": bridge("eno1 vxlan1000001"), "vxlan1000001": {"type": "vxlan"}}),
        ("vmbr0", {"vmbr0.1002": {"type": "vlan", "address": "192.0.2.7"}}),
    ],
    ids=[
        "the installer's",
        "15 characters",
        "made by hand",
        "another VLAN",
        "VLAN-aware",
        "a tunnel too",
        "the host's VLAN",
    ],
)
def test_a_bridge_that_can_carry_the_vlan_gets_a_vm_that_starts(proxmox, name, interfaces):
    rewire(proxmox, name, interfaces)
    proxmox.create_tenant("acme", id=1)
    assert proxmox.vms("acme")["acme-cp-1"]["status"] == "running"


@pytest.mark.parametrize(
    ("name", "interfaces", "words"),
    [
        ("vmbr0", {"vmbr0": bridge("eno1 enp129s0f0n")}, "enp129s0f0n.1001 is longer than 15 characters"),
        ("vmbr_guests", {}, "vmbr_guestsv1001 is longer than 15 characters"),
        ("vmbr0", {"vmbr2": bridge("eno1.1001")}, "eno1.1001 is a port of vmbr2"),
        ("vmbr0", {"vlan1001": vlan()}, "vlan1001 has that VLAN on eno1"),
        ("vmbr0", {"vmbr0": bridge("vxlan1"), "vxlan1": {"type": "vxlan"}}, "none of its ports is a NIC"),
    ],
    ids=["long port", "long bridge", "in another bridge", "under another name", "only a tunnel"],
)
def test_a_bridge_on_which_no_vm_would_start_is_refused(proxmox, name, interfaces, words):
    rewire(proxmox, name, interfaces)
    proxmox.admin("POST", "/nodes/pve1/qemu", vmid=100, net0=f"virtio,bridge={name},tag=1001")
    with pytest.raises(AssertionError, match=r"too long|exist|no physical interface"):
        proxmox.admin("POST", "/nodes/pve1/qemu/100/status/start")
    with proxmox.no_writes(), pytest.raises(TenantryError, match=words):
        proxmox.plan("acme")
    assert "make it VLAN-aware" in failures_by_code(proxmox.diagnose("acme").findings)["bridge-wrong-kind"]


def test_an_interface_with_the_hosts_own_address_is_not_put_in_a_bridge(proxmox):
    rewire(proxmox, "vmbr0", {"eno1.1001": vlan(address=proxmox.address(0, 77))})
    with pytest.raises(TenantryError, match=r"eno1\.1001 has an address of the host"):
        proxmox.plan("acme")


@pytest.mark.parametrize(
    ("name", "settings"),
    [("vmbr0.1001", {}), ("vlan1001", {"vlan-raw-device": "vmbr0"})],
    ids=["by its name", "by its settings"],
)
def test_a_vlan_that_the_host_has_on_the_bridge_is_not_taken_from_it(proxmox, name, settings):
    rewire(proxmox, "vmbr0", {name: {"type": "vlan", "address": proxmox.address(0, 77), **settings}})
    with pytest.raises(TenantryError, match=f"{name} has that VLAN on vmbr0, and would stop working"):
        proxmox.plan("acme")
