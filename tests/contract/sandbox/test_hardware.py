"""What the simulator does with PCI devices, firmware, further disks and further NICs."""

import pytest

from tenantry.sandbox.devices import Disk
from tenantry.sandbox.sites.proxmox import equipment, wiring
from tenantry.sandbox.sites.proxmox.dispatch import routing
from tenantry.sandbox.sites.proxmox.model.errors import ApiError

GPU = {"hostpci0": "mapping=a4000,pcie=1", "machine": "q35"}
USER = "u@pve"


@pytest.fixture
def site(proxmox):
    proxmox.as_root(equipment.script(proxmox.datacenter.hosts))
    return proxmox


def make(site, vmid, host="pve2", **options):
    site.admin("POST", f"/nodes/{host}/qemu", vmid=vmid, **options)
    return f"/nodes/{host}/qemu/{vmid}"


def ask(site, method, path, /, **parameters):
    route, in_path = routing.find(method, path)
    return route.serve(site.datacenter, USER, {**parameters, **in_path})


def test_a_mapping_is_seen_with_any_right_and_given_or_taken_only_with_the_right_to_use_it(site):
    config = f"{make(site, 100, **GPU)}/config"
    site.as_root(f"pveum user add {USER}\npveum acl modify /vms --roles PVEVMAdmin --users {USER}")
    assert ask(site, "GET", "/cluster/mapping/pci") == []
    site.as_root(f"pveum acl modify /mapping/pci/a4000 --roles PVEAuditor --users {USER}")
    (listed,) = ask(site, "GET", "/cluster/mapping/pci")
    assert (listed["id"], len(listed["map"])) == ("a4000", 2)
    for change in ({"hostpci1": "mapping=a4000"}, {"delete": "hostpci0"}):
        with pytest.raises(ApiError, match=r"/mapping/pci/a4000, Mapping\.Use"):
            ask(site, "PUT", config, **change)
    site.as_root(f"pveum acl modify /mapping/pci/a4000 --roles PVEAdmin --users {USER}")
    ask(site, "PUT", config, delete="hostpci0")
    with pytest.raises(ApiError, match="only root"):
        ask(site, "PUT", config, hostpci0="0000:65:00.0")


def test_only_a_running_vm_holds_a_device(site):
    first, second = make(site, 100, **GPU), make(site, 101, **GPU)
    site.admin("POST", f"{first}/status/start")
    with pytest.raises(AssertionError, match="already in use by VMID '100'"):
        site.admin("POST", f"{second}/status/start")
    site.admin("POST", f"{first}/status/stop")
    site.admin("POST", f"{second}/status/start")


@pytest.mark.parametrize(
    ("host", "options", "problem"),
    [
        ("pve1", GPU, "mapping not found for 'a4000'"),
        ("pve2", {"hostpci0": "mapping=a4000,pcie=1"}, "q35 machine model is not enabled"),
        ("pve2", {**GPU, "hostpci1": "mapping=a4000"}, "assigned more than once"),
        ("pve2", {"net0": "virtio,bridge=vmbr0,mtu=9000"}, "bigger than the bridge MTU '1500'"),
    ],
)
def test_some_vms_can_be_made_but_not_started(site, host, options, problem):
    vm = make(site, 100, host, **options)
    with pytest.raises(AssertionError, match=problem):
        site.admin("POST", f"{vm}/status/start")


def test_a_vm_with_a_device_migrates_only_while_stopped_and_to_a_host_that_has_one(site):
    vm = make(site, 100, **GPU)
    site.admin("POST", f"{vm}/status/start")
    with pytest.raises(AssertionError, match="migration aborted"):
        site.admin("POST", f"{vm}/migrate", target="pve3", online=1)
    site.admin("POST", f"{vm}/status/stop")
    with pytest.raises(AssertionError, match="migration aborted"):
        site.admin("POST", f"{vm}/migrate", target="pve1")
    site.admin("POST", f"{vm}/migrate", target="pve3")


def test_disks_and_nics_are_plugged_in_at_once_and_firmware_and_devices_at_the_next_start(site):
    path = make(site, 100, scsi0="local-lvm:20", boot="order=scsi0", net0="virtio,bridge=vmbr0")
    site.admin("POST", f"{path}/status/start")
    added = {"scsi1": "tank:5,serial=data", "net2": "virtio,bridge=vmbr1,tag=7,mtu=8000"}
    site.admin("PUT", f"{path}/config", bios="ovmf", efidisk0="ceph:1,efitype=4m", **added, **GPU)
    vm = site.datacenter.vms[100]
    assert vm.pending.keys() == {"bios", "efidisk0", "hostpci0", "machine"}
    devices = wiring.devices_of(site.datacenter, vm)
    assert devices.disks == (
        Disk("scsi0", "local-lvm:vm-100-disk-0", 20 * 2**30, is_system=True),
        Disk("scsi1", "tank:vm-100-disk-0", 5 * 2**30, "data"),
    )
    assert [(nic.name, nic.mtu) for nic in devices.nics] == [("eth0", 1500), ("eth1", 8000)]
    site.admin("POST", f"{path}/status/reboot")
    assert vm.config["efidisk0"] == "ceph:vm-100-disk-0,efitype=4m,size=4M"
    assert vm.pci_devices == ["0000:65:00.0"]


def test_without_hotplug_a_nic_changes_its_vlan_at_once_and_all_else_at_the_next_start(site):
    nic = "virtio=BC:24:11:00:00:01,bridge=vmbr1"
    path, vm = make(site, 100, net0=nic), site.datacenter.vms[100]
    site.admin("POST", f"{path}/status/start")
    site.admin("PUT", f"{path}/config", hotplug="disk,usb", net1="virtio,bridge=vmbr1")
    site.admin("PUT", f"{path}/config", net0=f"{nic},tag=7")
    assert (vm.pending, vm.nics["net0"]["tag"], len(vm.nics)) == ({}, "7", 2)
    site.admin("PUT", f"{path}/config", net0=f"{nic},mtu=9000", net2="virtio,bridge=vmbr1", delete="net1")
    assert vm.pending.keys() == {"net0", "net1", "net2"}


@pytest.mark.parametrize("change", [{"delete": "net0"}, {"net0": "virtio,bridge=vmbr0"}], ids=str)
def test_a_nic_leaves_a_bridge_only_with_the_right_to_use_that_bridge(site, change):
    config = f"{make(site, 100, net0='virtio,bridge=vmbr1,tag=7')}/config"
    site.as_root(f"pveum user add {USER}\npveum acl modify /vms --roles PVEVMAdmin --users {USER}")
    site.as_root(f"pveum acl modify /sdn/zones/localnetwork/vmbr0 --roles PVEAdmin --users {USER}")
    with pytest.raises(ApiError, match=r"/sdn/zones/localnetwork/vmbr1/7, SDN\.Use"):
        ask(site, "PUT", config, **change)
    site.as_root(f"pveum acl modify /sdn/zones/localnetwork/vmbr1 --roles PVEAdmin --users {USER}")
    ask(site, "PUT", config, **change)
