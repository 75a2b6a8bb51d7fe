"""What a pool may ask for, where its VMs go, and which edits a VM that exists refuses."""

from dataclasses import replace

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.tenant_file import Pool
from tenantry.fleet.schema.values import GIB
from tenantry.sites import kind_of
from tenantry.sites.plans import PlanContext
from tenantry.sites.proxmox.diagnose.plugin_errors import remedies
from tenantry.sites.proxmox.plan import hardware
from tenantry.sites.proxmox.plan.snapshot import Interface
from tests.support import fleets
from tests.support.fleets import EMPTY, host, plan, seen_by, storage, warnings

DATA = {"name": "data", "size": "100Gi"}
GRANT = {"pci": ["a4000", "gpu"], "networks": ["storage", "backup"], "cpuTypes": ["host"]}
SETTINGS = {
    "dataDisks": ["tank", "local-lvm"],
    "networks": {
        "storage": {"bridge": "vmbr1", "cidr": "127.65.0.0/16", "vlanBase": 2000},
        "backup": {"bridge": "vmbr1", "cidr": "127.66.0.0/16", "vlanBase": 3000},
    },
    "tenants": {"acme": GRANT, "globex": GRANT},
}


def equipped(name, devices):
    plain = host(name)
    return replace(
        plain,
        storages={**plain.storages, "tank": storage("images", size=250 * GIB)},
        interfaces={**plain.interfaces, "vmbr1": Interface("bridge", (range(1, 4095),))},
        devices={mapping: frozenset(paths) for mapping, paths in devices.items()},
    )


# On pve3, both mappings name one device.
SITE = replace(
    EMPTY,
    hosts=(host("pve1"), equipped("pve2", {"a4000": "ab"}), equipped("pve3", {"a4000": "c", "gpu": "c"})),
    storages={**EMPTY.storages, "tank": {}},
)


@pytest.fixture
def acme(tmp_path):
    def acme(site=None, retired=(), **pool):
        return fleets.tenant(tmp_path, SETTINGS | (site or {}), pools={"a": pool}, retired=list(retired))

    return acme


def applied(made, before=SITE):
    """Returns the site after the plan, with each VM's drives in its config."""
    site = fleets.applied(made, before)
    configs = {}
    for vm in made.vms:
        options = {
            drive: f"{disk.storage}:vm-{vm.vmid}-disk-1,serial={disk.name},size={disk.gibibytes}G"
            for drive, disk in zip(hardware.DATA_DRIVES, vm.hardware.disks, strict=False)
        }
        options |= {"scsi0": f"{vm.boot_storage}:vm-{vm.vmid}-disk-0", "cpu": vm.cpu_type}
        options |= {f"hostpci{index}": f"mapping={name}" for index, name in enumerate(vm.hardware.pci)}
        configs[vm.vmid] = replace(site.configs[vm.vmid], options=options)
    return replace(site, configs=configs)


def refusal(tenant, site=SITE):
    with pytest.raises(RefusalError) as raised:
        plan(tenant, site)
    return str(raised.value)


def hosts_of(made):
    return sorted(vm.host for vm in made.vms if vm.machine.pool == "a")


def effects(made):
    return list(map(str, made.effects))


@pytest.mark.parametrize(
    ("site", "pool", "said"),
    [
        ({"dataDisks": []}, {"disks": [DATA]}, "pools.a.disks: site dc1 has no storage for data disks"),
        ({}, {"disks": [{**DATA, "storage": "tnak"}]}, "storage: tnak is not among .* did you mean 'tank'"),
        ({}, {"pci": ["h100"]}, r"pci\[0\]: .* not granted the device h100; .* `sites.dc1.tenants.acme.pci`"),
        (
            {"tenants": {"acme": {"pci": {"gpu": 3}}}},
            {"pci": ["gpu"] * 2, "count": 2},
            "makes 4 .* granted 3",
        ),
        ({}, {"cpuType": "max"}, "cpuType: .* not granted the CPU type max; .*tenants.acme.cpuTypes"),
        ({"hosts": ["pve*"]}, {"hosts": ["pve1", "nas"]}, r"hosts\[1\]: nas is not among the site's"),
        (
            {"dataDisks": ["tenantry-acme"]},
            {},
            r"dataDisks\[0\]: tenantry-acme is the name of a tenant's own",
        ),
    ],
)
def test_a_pool_gets_only_what_is_granted(acme, site, pool, said):
    with pytest.raises(FileError, match=said):
        acme(site, **pool)


def test_a_pool_without_hardware_is_stored_as_it_always_was(acme):
    made = plan(acme(), SITE)
    assert made.vms[1].machine.size == Size(2, 4 * GIB, 20 * GIB, "x86-64-v2-AES False")
    assert made.ledger.encode().startswith('{"tenantry":2,')
    assert (made.vms[1].image.resource_name, made.effects) == ("talos-on-pve2", ())


def test_talos_is_told_of_each_disk_and_nic(acme):
    disks = [DATA, {"name": "a-name-of-22-character", "size": "1Gi"}]
    machine = plan(acme(disks=disks, networks=["storage"]), SITE).vms[1].machine
    assert [each.selector for each in machine.data_disks] == [
        "'/dev/disk/by-id/virtio-a-name-of-2_f977dd1f' in disk.symlinks",
        "'/dev/disk/by-id/virtio-data' in disk.symlinks",
    ]
    assert [(each.name, str(each.address)) for each in machine.extra_links] == [("eth1", "127.65.1.10/24")]


def test_a_further_nic_keeps_its_mac_address(acme):
    """Another one would reboot users' nodes."""
    vm = plan(acme(networks=["storage"]), SITE).vms[1]
    assert hardware.mac_address(vm.machine.identity, vm.nics[0]) == "02:10:E6:81:C2:E2"
    assert vm.machine.size.model == "x86-64-v2-AES False nic=vmbr1:2001:"


def test_vms_go_where_a_device_is_free_whichever_tenant_or_mapping_took_the_others(acme, tmp_path):
    assert hosts_of(plan(acme(count=3, pci=["a4000"]), SITE)) == ["pve2", "pve2", "pve3"]
    said = refusal(acme(count=4, pci=["a4000"]))
    assert "pve1: the PCI mapping a4000 has no device there" in said
    assert "pve2: 0 of its 2 a4000 devices are free, not 1" in said

    globex = {"globex": {"id": 2, "site": "dc1", "pools": {"b": {"pci": ["gpu"]}}}}
    first = plan(load_fleet(fleets.write(tmp_path / "other", globex, SETTINGS)).tenant("globex"), SITE)
    assert "1 of 1 a4000, 1 of 1 gpu" in first.capacity[2].summary
    assert hosts_of(plan(acme(count=2, pci=["a4000"]), SITE, first)) == ["pve2", "pve2"]
    assert "pve3: 0 of its 1" in refusal(acme(count=3, pci=["a4000"]), seen_by("acme", applied(first)))


def test_a_device_is_taken_until_its_vm_has_let_go_of_it(acme, tmp_path):
    holding = applied(plan(acme(pci=["gpu"]), SITE))
    interrupted = replace(holding, ledger=plan(acme(), holding).ledger)
    assert plan(acme(pci=["gpu"]), interrupted).ledger == plan(acme(pci=["gpu"]), holding).ledger
    moved = fleets.tenant(tmp_path, SETTINGS, pools={"a": {}, "b": {"pci": ["gpu"]}})
    assert "pve3: 0 of its 1 gpu devices are free" in refusal(moved, interrupted)


def test_a_tenant_cannot_pass_its_limit_by_holding_on_to_devices(acme, tmp_path):
    limited = SETTINGS | {"tenants": {"acme": {"pci": {"a4000": 1}}}}
    site = applied(plan(acme(limited, pci=["a4000"]), SITE))
    moved = fleets.tenant(tmp_path, limited, pools={"a": {}, "b": {"pci": ["a4000"]}})
    assert "would hold 2 of the device a4000" in refusal(moved, site)
    drained = plan(acme(limited | {"draining": ["pve2"]}, pci=["a4000"]), site)
    assert drained.new_machines == {"acme-a-2": "pve3"}


def test_a_disk_grows_only_on_a_listed_storage_wherever_an_admin_has_moved_it(acme):
    site = applied(plan(acme(disks=[DATA]), SITE))
    grown = acme({"dataDisks": ["local-lvm"]}, disks=[{**DATA, "size": "101Gi"}])
    assert "cannot grow, since tank is not among the site's `dataDisks`" in refusal(grown, site)
    config = site.configs[101010]
    options = {**config.options, "virtio0": config.options["virtio0"].replace("tank", "local-lvm")}
    moved = replace(site, configs={**site.configs, 101010: replace(config, options=options)})
    assert plan(grown, moved).vms[1].hardware.disks == (("data", 101, "local-lvm"),)


def test_data_disks_count_against_their_storage(acme):
    assert hosts_of(plan(acme(count=4, disks=[DATA]), SITE)) == ["pve2", "pve2", "pve3", "pve3"]
    said = refusal(acme(count=5, disks=[DATA]))
    assert "pve1: storage tank is not enabled there" in said
    assert "pve2, pve3: it has 50Gi on tank left, not 100Gi" in said


def test_boot_disks_go_by_the_tenant_else_the_host_else_the_site(acme):
    def storages(site):
        return {vm.host: vm.boot_storage for vm in plan(acme(site, count=3), SITE).vms}

    by_host = {"bootDisksByHost": {"pve?": "local-lvm", "pve3": "tank"}}
    assert storages(by_host) == {"pve1": "local-lvm", "pve2": "local-lvm", "pve3": "tank"}
    assert storages({**by_host, "tenants": {"acme": {"bootDisks": "tank"}}}) == {
        "pve2": "tank",
        "pve3": "tank",
    }


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"disks": []}, "the data disk data of acme-a-1 would be dropped"),
        ({"disks": [{**DATA, "name": "other"}]}, "the data disk data of acme-a-1 would be dropped"),
        ({"disks": [{**DATA, "size": "99Gi"}]}, "cannot shrink from 100Gi to 99Gi"),
        ({"disks": [{**DATA, "storage": "local-lvm"}]}, "cannot move from tank to local-lvm"),
        ({"bios": "ovmf"}, "the `bios` of acme-a-1 cannot change from seabios to ovmf"),
        ({"networks": ["backup", "storage"]}, "cannot change from [storage] to [backup, storage]"),
        ({"hosts": ["pve3"]}, "acme-a-1 is on pve2, which is not among its pool's `hosts`"),
        ({"disks": [{**DATA, "size": "251Gi"}]}, "pve2: it has 150Gi on tank left, not 151Gi"),
        ({"pci": ["gpu"]}, "pve2: the PCI mapping gpu has no device there"),
    ],
)
@pytest.mark.parametrize("is_readable", [True, False])
def test_an_edit_that_a_vm_cannot_take_is_refused_unless_the_node_is_replaced(acme, edit, said, is_readable):
    pool = {"disks": [DATA], "networks": ["storage"]}
    site = applied(plan(acme(**pool), SITE))
    assert said in refusal(acme(**pool | edit), site if is_readable else replace(site, configs={}))
    if "251Gi" not in str(edit):
        made = plan(acme(retired=["acme-a-1"], **pool | edit), site)
        assert "disruptive: the data disk data (100Gi on tank) is deleted with its VM: acme-a-1" in effects(
            made
        )


def test_the_preview_names_each_gain_and_the_rollout_sees_a_new_size(acme):
    before = plan(acme(count=2, disks=[DATA], hosts=["pve2", "pve3"]), SITE)
    disks = [{**DATA, "size": "120Gi"}, {"name": "logs", "size": "1Gi"}]
    after = plan(
        acme(count=2, disks=disks, networks=["storage"], pci=["a4000"], machine="q35"), applied(before)
    )
    assert [each.removesuffix(": acme-a-1, acme-a-2") for each in effects(after)] == [
        "planned: the data disk data grows from 100Gi to 120Gi",
        "planned: gets the data disk logs (1Gi on tank)",
        "planned: gets a NIC on network storage",
        "planned: gets the PCI devices [a4000]",
        "planned: gets the machine type q35",
    ]
    assert [old.machine.size == new.machine.size for old, new in zip(before.vms, after.vms, strict=True)] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("grants", [{}, {"tenants": {}, "dataDisks": []}], ids=["granted", "revoked"])
def test_recover_can_plan_a_pool_that_has_left_the_file(acme, tmp_path, grants):
    made = plan(acme(disks=[DATA], networks=["storage"], pci=["a4000"], machine="q35", bios="ovmf"), SITE)
    site, without = applied(made), fleets.tenant(tmp_path, SETTINGS | grants)
    found = kind_of(without.site).adoption(plan(without, site), site, lambda name: {})
    pool = Pool.model_validate(found.hardware_of(made.vms[1].machine))
    widened = replace(without, spec=without.spec.model_copy(update={"pools": {"a": pool}}), cache={})
    again = kind_of(without.site).plan(widened, site, PlanContext(purpose="recover")).vms[1].hardware
    assert again == made.vms[1].hardware.model_copy(update={"networks": ()} if grants else {})


def test_the_preview_says_that_a_firewall_closes_a_removed_network_at_once(acme):
    filtered = {"firewall": {"egress": [{"cidr": "203.0.113.0/24"}]}}
    site = applied(plan(acme(filtered, networks=["storage", "backup"]), SITE))
    assert effects(plan(acme(filtered, networks=["storage"]), site)) == [
        "planned: loses its NIC on network backup: acme-a-1",
        "disruptive: the firewall closes network backup at once, before any node is drained: acme-a-1",
    ]


def test_a_disk_stays_on_its_storage_when_the_sites_first_one_changes(acme):
    site = applied(plan(acme(disks=[DATA]), SITE))
    made = plan(acme({"dataDisks": ["local-lvm", "tank"]}, count=2, disks=[DATA]), site)
    assert [vm.hardware.disks[0].storage for vm in made.vms[1:]] == ["tank", "local-lvm"]


def test_a_vm_that_an_admin_moved_off_its_pools_hosts_stops_no_run(acme):
    site = applied(plan(acme(hosts=["pve2"]), SITE))
    moved = replace(site, guests={**site.guests, 101010: replace(site.guests[101010], host="pve3")})
    assert "was migrated to pve3" in warnings(plan(acme(hosts=["pve2"]), moved), "host-not-allowed")[0]
    assert "did you mean 'pve3'" in warnings(plan(acme(hosts=["pve3", "pve33"]), moved), "host-unknown")[0]


def test_a_draining_host_costs_no_data_disk_unless_the_tenant_gives_it_up(acme):
    site, draining = applied(plan(acme(disks=[DATA]), SITE)), {"draining": ["pve2"]}
    assert plan(acme(draining, disks=[DATA]), replace(site, may_migrate=True)).placement == {
        "acme-a-1": "pve3"
    }
    assert "acme-a-1 would lose its data disks: pve2 is draining" in refusal(
        acme(draining, disks=[DATA]), site
    )
    tenant = acme(draining, disks=[DATA])
    assert kind_of(tenant.site).plan(tenant, site, PlanContext(purpose="restore")).new_machines == {}
    assert plan(acme(draining, ["acme-a-1"], disks=[DATA]), site).new_machines == {"acme-a-2": "pve3"}


def test_a_lost_hosts_data_disks_are_named(acme):
    site = applied(plan(acme(disks=[DATA]), SITE))
    hosts = tuple(replace(each, online=each.name != "pve2") for each in site.hosts)
    made = plan(acme({"lost": ["pve2"]}, disks=[DATA]), replace(site, hosts=hosts, dead_hosts={"pve2"}))
    assert any("is deleted with its VM once its host is back" in each for each in effects(made))


def test_a_vm_whose_boot_storage_no_other_host_has_is_replaced_but_only_inside_a_window(acme):
    settings = {"bootDisksByHost": {"pve2": "tank"}}
    alone = replace(SITE, hosts=SITE.hosts[:2], may_migrate=True)
    site, tenant = applied(plan(acme(settings), alone), alone), acme({**settings, "draining": ["pve2"]})
    now, later = (
        kind_of(tenant.site).plan(tenant, site, PlanContext(defers_replacements=each))
        for each in (False, True)
    )
    assert (now.new_machines, later.new_machines, later.effects) == ({"acme-a-2": "pve1"}, {}, ())
    assert later.deferrable == (
        "acme-a-1 is replaced: pve2 is draining, and no other host has its storage tank",
    )


@pytest.mark.parametrize(
    ("other", "is_the_same"),
    [
        ("0000:65:00", True),
        ("0000:65:00.1;0000:65:00.0", True),
        ("0000:65:00.1", False),
        ("0000:65:01", False),
    ],
)
def test_a_device_is_taken_however_another_mapping_writes_its_address(tmp_path, other, is_the_same):
    site = replace(SITE, hosts=(equipped("pve2", {"a4000": ["0000:65:00.0"], "gpu": [other]}),))
    tenant = fleets.tenant(tmp_path, SETTINGS, pools={"a": {"pci": ["a4000"]}, "b": {"pci": ["gpu"]}})
    if is_the_same:
        assert "0 of its 1 gpu devices are free" in refusal(tenant, site)
    else:
        assert len(plan(tenant, site).vms) == 3


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ("Permission check failed (/mapping/pci/a4000, Mapping.Use)", "same privilege as giving it"),
        (
            "Permission check failed (/sdn/zones/localnetwork/vmbr1/2001, SDN.Use)",
            "same privilege as giving it",
        ),
        (
            "PCI device mapping invalid (hardware probably changed): 'iommugroup' does not match",
            "Resource Mappings",
        ),
    ],
)
def test_proxmoxs_refusals_of_hardware_get_a_remedy(failure, words):
    (remedy,) = remedies(failure)
    assert words in remedy
