"""Pools get their hardware through the real plugin: when they are made, and node by node afterwards."""

import pytest
import yaml

from tenantry.sites.proxmox.plan.snapshot import properties
from tests.support.site import commands_in, failed

pytestmark = pytest.mark.long

STATE = "run/state/.pulumi/stacks/tenantry/acme.json"
DATA = {"name": "data", "size": "50Gi"}
GPU = {
    "pci": ["a4000"],
    "machine": "q35",
    "bios": "ovmf",
    "cpuType": "host",
    "kernelArgs": ["iommu=pt"],
    "disks": [{"name": "scratch", "size": "10Gi", "storage": "ceph"}],
    "networks": ["storage"],
    "hosts": ["pve3"],
}
EQUIPPED = {"disks": [DATA], "networks": ["storage"], "pci": ["a4000"], "machine": "q35"}


@pytest.mark.minutes(6)
def test_hardware_is_made_changed_and_recovered(site):
    site.sandbox.equip()
    with site.editing() as fleet:
        fleet["sites"]["dc1"] |= {
            "dataDisks": ["tank", "ceph"],
            "networks": {
                "storage": {"bridge": "vmbr1", "cidr": "10.65.0.0/16", "vlanBase": 2000, "mtu": 9000}
            },
            "tenants": {"acme": {"pci": ["a4000"], "networks": ["storage"], "cpuTypes": ["host"]}},
        }
    write(site, db={"hosts": ["pve2"]})
    site.sandbox.as_root(commands_in(failed(site.findings("doctor", expect="failure"))["privilege-missing"]))

    a_new_vm_has_all_of_it_from_its_first_boot(site)
    outdated = (site.root / STATE).read_bytes()
    a_live_node_gains_it_in_one_power_cycle(site)
    an_outdated_state_is_rebuilt_with_nothing_left_to_change(site, outdated)
    each_node_loses_a_nic_and_a_device_in_one_power_cycle(site)


def write(site, db, gpu=GPU):
    site.write_tenant("acme", id=1, ccm=False, pools={"db": db, "gpu": gpu})


def power_cycles_of_up(site):
    """Runs `up`, and returns the VMIDs that it shut down, in their order."""
    first = len(site.requests())
    site.tenantry("up")
    paths = (each["path"] for each in site.requests()[first:] if each["method"] == "POST")
    return [int(path.split("/")[-3]) for path in paths if path.endswith("/status/shutdown")]


def volume_phase(site, slot, name):
    listed = site.talosctl("acme", site.address(1, slot), "get", "volumestatus", "-o", "yaml").stdout
    return {each["metadata"]["id"]: each["spec"]["phase"] for each in yaml.safe_load_all(listed)}[f"u-{name}"]


def nothing_changes(site):
    with site.no_writes():
        assert site.changes("up", "--force", "--refresh") == []


def a_new_vm_has_all_of_it_from_its_first_boot(site):
    assert power_cycles_of_up(site) == []
    vm = site.vms("acme")["acme-gpu-1"]
    assert (vm["node"], vm["machine"], vm["bios"]) == ("pve3", "q35", "ovmf")
    assert properties(vm["hostpci0"]).items() >= {"mapping": "a4000", "pcie": "1"}.items()
    assert (vm["virtio0"].partition(":")[0], vm["efidisk0"].partition(":")[0]) == ("ceph", "local-lvm")
    assert volume_phase(site, 11, "scratch") == "ready"
    nothing_changes(site)


def a_live_node_gains_it_in_one_power_cycle(site):
    write(site, db=EQUIPPED)
    said = site.tenantry("preview").stdout
    assert "gets the data disk data (50Gi on tank): acme-db-1" in said
    assert "rebooted one at a time, for other virtual hardware: acme-db-1" in said
    assert power_cycles_of_up(site) == [101010]
    vm = site.vms("acme")["acme-db-1"]
    assert [row for row in site.admin("GET", f"{vm['path']}/pending") if "pending" in row] == []
    assert properties(vm["net1"]).items() >= {"bridge": "vmbr1", "tag": "2001", "mtu": "9000"}.items()
    assert volume_phase(site, 10, "data") == "ready"
    assert failed(site.findings("audit")) == {}


def an_outdated_state_is_rebuilt_with_nothing_left_to_change(site, outdated):
    for path in site.root.glob(f"{STATE}*"):
        path.unlink()
    (site.root / STATE).write_bytes(outdated)
    with site.no_writes():
        site.tenantry("recover", "acme", "--yes")
    assert power_cycles_of_up(site) == []
    nothing_changes(site)


def each_node_loses_a_nic_and_a_device_in_one_power_cycle(site):
    write(site, db={})
    with site.no_writes():
        refused = site.tenantry("up", expect="failure")
    assert "would be dropped" in refused.stdout + refused.stderr
    write(site, db={"disks": [{**DATA, "size": "60Gi"}]}, gpu={**GPU, "pci": [], "networks": []})
    assert sorted(power_cycles_of_up(site)) == [101010, 101011]
    vms = site.vms("acme")
    assert not any({"net1", "hostpci0"} & vm.keys() for vm in vms.values())
    assert (properties(vms["acme-db-1"]["virtio0"])["size"], vms["acme-db-1"]["machine"]) == ("60G", "pc")
    nothing_changes(site)
