"""Each kind of leak is planted between two live tenants and found, and its remedy works."""

import json

import pytest

from tests.support.proxmox_site import SiteOptions, failures_by_code
from tests.support.site import commands_in, failed, findings_in

CCM, CSI = "tenantry-acme-ccm@pve", "tenantry-acme-csi@pve"


@pytest.fixture
def site(live):
    live.read_without_http()
    return live


@pytest.fixture
def vm(site):
    return site.vms("acme")["acme-general-1"]


def leaks(site, tenant="acme"):
    return failures_by_code(site.audit(tenant).findings)


def run_the_printed_commands(site, found):
    site.as_root("\n".join(dict.fromkeys(commands_in("\n".join(found.values())).splitlines())))


def test_it_prints_who_reaches_what(live):
    with live.no_writes():
        output = live.tenantry("audit", "acme", "--json", expect=None).stdout
    assert failed(findings_in(output)) == {}
    (tenant,) = json.loads(output)["tenants"]
    reach = [(each["holder"], each["privileges"], each["paths"]) for each in tenant["reach"]]
    assert (f"{CCM}!g0", ["VM.Audit"], ["/pool/tenantry/acme", "/vms/101003", "/vms/101010"]) in reach
    assert ("admin@pve", ["role Administrator"], ["/"]) in reach
    assert not [each for each in reach if "globex" in each[0]]


@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        (
            f"pveum acl modify /vms/102003 --roles PVEVMAdmin --users {CSI} --tokens {CSI}!g0",
            "beyond-scope",
            "on /vms/102003",
        ),
        (
            f"pveum acl modify /storage/local --roles PVEDatastoreUser --users {CCM}",
            "beyond-scope",
            "on /storage/local",
        ),
        (
            f"pveum acl modify /pool/tenantry/acme --roles PVEVMAdmin --users {CSI}",
            "beyond-scope",
            "VM.Allocate",
        ),
        (
            "pveum acl modify / --roles PVEAuditor --groups tenantry-controllers",
            "acl-by-hand",
            "role PVEAuditor on /",
        ),
        (
            "pveum acl modify /vms --roles PVEAuditor --users tenantry-globex-ccm@pve",
            "acl-by-hand",
            "globex-ccm@pve",
        ),
        (
            "pveum user add guest@pve\npveum acl modify /vms/101010 --roles PVEVMAdmin --users guest@pve",
            "acl-by-hand",
            "guest@pve",
        ),
        (
            f"pveum user modify {CCM} --groups tenantry-provisioners --append 1",
            "beyond-scope",
            "the groups of",
        ),
        (f"pveum user modify {CCM} --groups tenantry-provisioners", "beyond-scope", "Datastore.Allocate"),
        (f"pveum user token add {CSI} spare --privsep 0", "stray-token", f"{CSI}!spare"),
        ("pveum pool modify tenantry/acme --vms 101010 --delete 1", "vm-outside-pool", "VMID 101010"),
        ("pveum pool modify tenantry/globex --vms 101010 --allow-move 1", "vm-outside-pool", "VMID 101010"),
    ],
)
def test_a_right_beyond_the_scope_is_caught_and_the_printed_commands_remove_it(site, script, code, words):
    site.as_root(script)
    found = leaks(site)
    assert words in found[code]
    run_the_printed_commands(site, found)
    assert leaks(site) == {}


@pytest.mark.parametrize(
    ("script", "undo", "code", "words"),
    [
        (
            "pveum role modify TenantryCSI --privs VM.PowerMgmt --append 1",
            "pveum role modify TenantryCSI --privs VM.Audit,VM.Config.Disk",
            "beyond-scope",
            "holds VM.PowerMgmt on /pool/tenantry/acme",
        ),
        (
            "pveum pool modify tenantry/acme --vms 102003 --allow-move 1",
            "pveum pool modify tenantry/globex --vms 102003 --allow-move 1",
            "stranger-in-pool",
            "guest 102003",
        ),
        (
            "pveum pool modify tenantry/acme --storage local-lvm",
            "pveum pool modify tenantry/acme --storage local-lvm --delete 1",
            "beyond-scope",
            "on /storage/local-lvm",
        ),
        (
            "pvesh create /storage --storage twin --type dir --path /srv/tenants/acme",
            "pvesh delete /storage/twin",
            "backing-shared",
            "behind storage twin",
        ),
        (
            "pvesh set VM/config --scsi7 local-lvm:vm-900-disk-0",
            "pvesh set VM/config --delete scsi7",
            "foreign-disk",
            "not its own",
        ),
        (
            "pvesh set VM/config --serial0 /dev/ttyS0",
            "pvesh set VM/config --delete serial0",
            "foreign-device",
            "`serial0`",
        ),
    ],
)
def test_what_is_shared_in_other_ways_is_caught(site, vm, script, undo, code, words):
    site.add_volume("local-lvm", vm["node"], "disk-0", owner=900)
    site.as_root(script.replace("VM/", f"{vm['path']}/"))
    assert words in leaks(site)[code]
    site.as_root(undo.replace("VM/", f"{vm['path']}/"))
    assert leaks(site) == {}


def test_a_storage_that_was_put_in_anothers_pool_is_caught(site):
    site.as_root(
        "pveum pool add dev\n"
        "pveum acl modify /pool/dev --roles PVEDatastoreAdmin --users admin@pve\n"
        "pveum pool modify dev --storage tenantry-acme"
    )
    found = leaks(site)
    assert "was put in pool dev" in found["backing-shared"]
    run_the_printed_commands(site, found)
    assert leaks(site) == {}


@pytest.mark.parametrize(
    ("option", "words"),
    [("enable", "network not isolated: the datacenter firewall is off"), ("ebtables", "by ARP")],
)
def test_the_network_is_not_isolated_while_the_datacenter_firewall_is_off(site, option, words):
    site.as_root(f"pvesh set /cluster/firewall/options --{option} 0")
    found = leaks(site)
    assert words in found["not-isolated"]
    assert site.connects(site.address(1, 10), site.address(2, 3), 22) == (option == "enable")
    run_the_printed_commands(site, found)
    assert leaks(site) == {}


def test_the_network_is_not_isolated_after_any_change_to_a_vms_wiring(site, vm):
    at, nic, found = vm["path"], vm["net0"], ""
    for change, words in [
        (f"create {at}/firewall/rules --type out --action ACCEPT --enable 1", "has other rules"),
        (f"create {at}/firewall/ipset/ipfilter-net0 --cidr {site.address(2, 3)}", "may send from other"),
        (f"set {at}/firewall/options --enable 0", "has its firewall off"),
        (
            f"set {at}/config --net0 {nic.replace('tag=1001', 'tag=1002')}",
            "is not on VLAN 1001 on vmbr0 alone",
        ),
        (
            f"set {at}/config --net0 {nic.replace('firewall=1', 'firewall=0')}",
            "has the firewall off on its NIC",
        ),
        (f"set {at}/config --net1 virtio,bridge=vmbr0", "has another NIC, net1"),
    ]:
        assert words not in found
        site.as_root(f"pvesh {change}")
        assert words in (found := leaks(site)["not-isolated"])
    assert ("warning", "not-isolated") in [
        (each.severity, each.code) for each in site.diagnose("acme").findings
    ]


def test_the_network_is_not_isolated_unless_fleet_yaml_asks_for_it(proxmox):
    proxmox.read_without_http()
    for isolate in (False, True):
        proxmox.configure(firewall={"isolate": isolate})
        acme = proxmox.create_tenant("acme", id=1)
        if isolate:
            vm = proxmox.vms("acme")["acme-cp-1"]
            proxmox.admin("PUT", f"{vm['path']}/config", net0=vm["net0"].replace("firewall=0", "firewall=1"))
        assert bool(acme.plan.firewalls) == isolate
        assert ("network not isolated" in leaks(proxmox).get("not-isolated", "")) != isolate
        assert proxmox.connects(proxmox.address(1, 3), proxmox.address(0, 1), 8006) != isolate


@pytest.mark.parametrize(
    "proxmox", [SiteOptions("8.4", 1, password=True, flat_lan=True)], ids=str, indirect=True
)
def test_it_says_what_a_flat_lan_leaves_open(proxmox):
    proxmox.read_without_http()
    proxmox.create_tenant("hub", id=1)
    proxmox.create_tenant("acme", id=2)
    assert "tag=" not in proxmox.vms("hub")["hub-cp-1"]["net0"]
    assert not [user for user in proxmox.admin("GET", "/access/users") if "hub" in user["userid"]]
    (found,) = (each for each in proxmox.audit("acme").findings if each.severity != "ok")
    assert (found.severity, found.message[:21]) == ("warning", "its NICs have no VLAN")
    assert not proxmox.connects(proxmox.address(2, 3), proxmox.address(1, 3), 6443)


def test_what_cannot_be_checked_does_not_pass(site, vm):
    (site.fleet / "tenants/globex.yaml").unlink()
    with site.fault(host=vm["node"]):
        found = site.findings("audit", expect=1)
    assert {verdict for verdict, _, _ in found} == {"unverified"}
    said = "\n".join(text for _, _, text in found)
    assert f"VM 101010: its host, {vm['node']}, is offline" in said
    assert "the state has no kubeconfig" in said
    assert "has no file" in said


def test_nothing_passes_while_the_provisioner_cannot_see_everything(site):
    site.admin("PUT", "/access/roles/TenantryPools", privs="Pool.Allocate")
    found = {(each.severity, each.code) for each in site.audit("acme").findings}
    assert found == {("failed", "privilege-missing"), ("unverified", "not-checked")}
