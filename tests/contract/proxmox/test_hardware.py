"""A pool's hardware on a site: how it is made, changed while the VM runs, granted and audited."""

import pytest

from tenantry.clients.talos import image_factory
from tenantry.fleet.findings import RefusalError, Severity
from tenantry.fleet.schema.values import GIB
from tenantry.sandbox.sites.proxmox import equipment
from tenantry.sites.proxmox.api.client import ProxmoxError
from tenantry.sites.proxmox.plan.snapshot import properties
from tests.support.proxmox_site import failures_by_code

WORKER, VMID = "acme-general-1", 101010
DATA = {"name": "data", "size": "50Gi"}
STORAGE = {"bridge": "vmbr1", "cidr": "127.65.0.0/16", "vlanBase": 2000, "mtu": 9000}


@pytest.fixture
def site(live):
    """Has acme's worker on pve2. The site has a device there and on pve3, and grants acme all that it has."""
    live.read_without_http()
    live.as_root(equipment.script(live.datacenter.hosts))
    live.gather_statistics()
    grant = {"pci": ["a4000"], "networks": ["storage"]}
    live.configure(dataDisks=["tank", "ceph"], networks={"storage": STORAGE}, tenants={"acme": grant})
    return live


@pytest.fixture
def granted(site):
    script = site.kind.setup_script(site.settings).splitlines()
    site.as_root("\n".join(line for line in script if "TenantryDevices" in line or "vmbr1" in line))
    return site


def edit(site, **pool):
    site.write_tenant("acme", id=1, pools={"general": pool})


def apply(site):
    """Does what a run does before its rollout, and returns the worker's plan."""
    declared = site.declare("acme")
    declared.create(site.client())
    for vm in declared.plan.vms:
        declared.update_vm(site.client(), vm)
    site.gather_statistics()
    return declared.plan.vms[1]


def power_cycle(site, vm):
    machines, handle, size = site.kind.machines(site.tenant("acme")), vm.machine.handle, vm.machine.size
    assert machines.needs_resize(handle, size)
    machines.stop(handle)
    machines.start(handle, size)
    assert not machines.needs_resize(handle, size)


def config(site):
    return dict(site.datacenter.vms[VMID].config)


def drives(site):
    found = (properties(value) for key, value in config(site).items() if key.startswith("virtio"))
    return {each["serial"]: (each[""].partition(":")[0], each["size"]) for each in found}


def refusal(site):
    with pytest.raises(RefusalError) as raised:
        site.plan("acme")
    return str(raised.value)


def test_a_running_vm_keeps_its_hardware_until_its_power_cycle(granted):
    before = config(granted)
    edit(granted, disks=[DATA], networks=["storage"], pci=["a4000"], machine="q35")
    vm = apply(granted)
    assert config(granted) == {**before, "hotplug": "disk,usb"}
    power_cycle(granted, vm)
    after = config(granted)
    assert (drives(granted), after["machine"]) == ({"data": ("tank", "50G")}, "q35")
    assert properties(after["net1"]).items() >= {"bridge": "vmbr1", "tag": "2001", "mtu": "9000"}.items()
    assert properties(after["hostpci0"]) == {"mapping": "a4000", "pcie": "1"}
    settled = granted.plan("acme")
    assert (settled.effects, settled.hotplugging) == ((), ())
    assert not {"foreign-device", "foreign-disk"} & failures_by_code(granted.audit("acme").findings).keys()

    edit(granted, disks=[DATA])
    vm = apply(granted)
    assert config(granted) == after
    power_cycle(granted, vm)
    assert not {"net1", "hostpci0"} & config(granted).keys()
    assert config(granted)["machine"] == "pc"


def test_recover_finds_a_vm_as_planned_only_once_it_has_its_hardware(granted):
    def is_as_planned():
        snapshot = granted.kind.observe(granted.tenant("acme"), to_write=True)
        found = granted.kind.adoption(granted.plan("acme"), snapshot, lambda name: {})
        return found.size_of(vm.machine) == vm.machine.size

    for pool in ({"disks": [DATA]}, {"networks": ["storage"]}, {"pci": ["a4000"]}, {"machine": "q35"}):
        edit(granted, **{"disks": [DATA], **pool})
        vm = apply(granted)
        assert not is_as_planned()
        power_cycle(granted, vm)
        assert is_as_planned()


def test_an_mtu_waits_for_the_power_cycle_and_must_fit_the_bridge(site):
    site.configure(network={"mtu": 9000})
    assert "bridge vmbr0 has MTU 1500, so a VM with MTU 9000 would not start" in refusal(site)
    site.configure(network={"mtu": 1400})
    vm = apply(site)
    assert "mtu" not in properties(config(site)["net0"])
    power_cycle(site, vm)
    assert (properties(config(site)["net0"])["mtu"], vm.machine.link.mtu) == ("1400", 1400)


def test_data_disks_are_added_and_grown_beside_a_csi_volume(site):
    volume = site.add_volume("tenantry-acme", "pve2", "pvc-data")
    site.admin("POST", f"{site.vms('acme')[WORKER]['path']}/config", scsi1=volume)
    edit(site, disks=[DATA])
    power_cycle(site, apply(site))
    edit(site, disks=[{"name": "a", "size": "1Gi", "storage": "ceph"}, {**DATA, "size": "60Gi"}])
    power_cycle(site, apply(site))
    assert drives(site) == {"data": ("tank", "60G"), "a": ("ceph", "1G")}
    assert config(site)["scsi1"].startswith(volume)


def test_a_disk_whose_request_lost_its_reply_is_not_made_twice(site):
    edit(site, disks=[DATA])
    vm, machines = apply(site), site.kind.machines(site.tenant("acme"))
    machines.stop(str(VMID))
    with site.fault(request="POST .*/config", effect="lose-reply", times=1), pytest.raises(ProxmoxError):
        machines.start(str(VMID), vm.machine.size)
    site.kind.wait_for_tasks(site.tenant("acme"), print)
    machines.start(str(VMID), vm.machine.size)
    assert [key for key in config(site) if key.startswith(("virtio", "unused"))] == ["virtio0"]


def test_a_disk_is_given_up_only_by_an_admins_hand_and_is_never_replaced_behind_it(site):
    edit(site, disks=[DATA])
    power_cycle(site, apply(site))
    edit(site)
    assert f"the data disk data of {WORKER} would be dropped" in refusal(site)
    path = f"{site.vms('acme')[WORKER]['path']}/config"
    site.admin("PUT", path, delete="virtio0")
    assert site.plan("acme").vms[1].machine.data_disks == ()

    edit(site, disks=[DATA])
    option, value = refusal(site).partition(f"qm set {VMID} --")[2].split()
    site.admin("PUT", path, **{option: value})
    assert not [each for each in site.plan("acme").warnings if each.code == "disk-missing"]
    assert drives(site) == {"data": ("tank", "50G")}


def test_the_right_to_a_device_is_needed_only_once_a_pool_uses_it(site):
    site.plan("acme")
    edit(site, pci=["a4000"], networks=["storage"])
    found = [each for each in site.diagnose("acme").findings if each.code == "privilege-missing"]
    assert {each.severity for each in found} == {Severity.FAILED}
    assert "Mapping.Use on /mapping/pci/a4000" in refusal(site)
    assert "SDN.Use on /sdn/zones/localnetwork/vmbr1/2001" in refusal(site)
    site.as_root("\n".join(command for each in found for command in each.commands))
    assert site.plan("acme").vms[1].hardware.pci == ("a4000",)
    assert "a4000: 1 on pve2, 1 on pve3" in [each.message for each in site.diagnose("acme").findings]


def test_another_tenants_device_is_free_only_after_its_power_cycle(granted):
    edit(granted, pci=["a4000"])
    power_cycle(granted, apply(granted))
    edit(granted)
    vm = apply(granted)
    granted.configure(tenants={name: {"pci": ["a4000"]} for name in ("acme", "globex")})
    granted.write_tenant("globex", id=2, csi=False, pools={"gpu": {"pci": ["a4000"], "hosts": ["pve2"]}})
    with pytest.raises(RefusalError, match="pve2: 0 of its 1 a4000 devices are free"):
        granted.plan("globex")
    power_cycle(granted, vm)
    assert granted.plan("globex").new_machines == {"globex-gpu-1": "pve2"}


def test_the_read_only_token_places_a_pool_with_devices(granted):
    edit(granted, count=2, pci=["a4000"])
    granted.setenv(PROXMOX_VE_API_TOKEN=granted.env["PREVIEW_TOKEN"])
    assert granted.plan("acme", to_write=False).new_machines == {"acme-general-2": "pve3"}


def test_audit_fails_on_a_device_that_the_files_did_not_give(granted):
    granted.admin("PUT", f"{granted.vms('acme')[WORKER]['path']}/config", hostpci0="mapping=a4000")
    assert "`hostpci0`" in str(failures_by_code(granted.audit("acme").findings)["foreign-device"])


def test_a_pool_with_a_schematic_of_its_own_has_an_image_of_its_own(site):
    site.write_tenant("acme", id=1, pools={"general": {}, "gpu": {"kernelArgs": ["a=b"], "bios": "ovmf"}})
    plan = site.plan("acme")
    common, own = plan.vms[0].image, plan.vms[2].image
    image_factory.register(site.factory, own.schematic)
    site.declare("acme").create(site.client())
    assert own.resource_name == f"talos-{own.schematic.id[:8]}-on-{own.host}"
    assert common.url != own.url
    assert site.kind.leftovers(plan.tenant, plan) == []
    edit(site)
    left = site.kind.leftovers(site.tenant("acme"), site.plan("acme"))
    assert [each.name for each in left if each.label == "Image"] == [own.resource_name]


def test_the_inventory_knows_which_nodes_hold_data(site):
    edit(site, disks=[DATA])
    assert apply(site).size.per_node("disk") == 70 * GIB
    machines = site.kind.inventory(site.settings).tenants["acme"].machines
    assert {name: each.holds_data for name, each in machines.items()} == {"acme-cp-1": False, WORKER: True}
