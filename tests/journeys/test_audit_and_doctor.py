"""Two live tenants. Each kind of leak is planted and found, and each kind of ailment explained."""

import base64
import json
from contextlib import contextmanager

import pytest

from tests.support.site import commands_in, eventually, failed, findings_in, in_process, manifest, started

CCM, CSI = "tenantry-acme-ccm@pve", "tenantry-acme-csi@pve"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("audit")) as site:
        site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
        site.write_tenant("globex", id=2, csi=False)
        site.tenantry("up")
        yield site


@pytest.fixture(scope="module")
def acme(site):
    return site.cluster("acme")


@pytest.fixture(scope="module")
def vm(site):
    return site.vms("acme")["acme-general-1"]


def on_the_site(site):
    """The state is out of reach, so that no Pulumi process starts, and no cluster is searched."""
    with site.no_writes():
        result = in_process("audit", "acme", "--json", env=site.env | {"PULUMI_BACKEND_URL": "none"})
    return failed(findings_in(result.stdout))


@contextmanager
def planted(site, script, undo=None):
    """Without `undo`, the commands that the audit prints must do."""
    site.sandbox.as_root(script)
    yield (found := on_the_site(site))
    site.sandbox.as_root(
        undo or "\n".join(dict.fromkeys(commands_in("\n".join(found.values())).splitlines()))
    )
    assert on_the_site(site) == {}


def test_it_prints_who_reaches_what(site):
    report = json.loads(site.tenantry("audit", "acme", "--json").stdout)
    reach = [(each["holder"], each["privileges"], each["paths"]) for each in report["tenants"][0]["reach"]]
    assert (f"{CCM}!g0", ["VM.Audit"], ["/pool/tenantry/acme", "/vms/101003", "/vms/101010"]) in reach
    assert ("admin@pve", ["role Administrator"], ["/"]) in reach
    assert not [each for each in reach if "globex" in each[0]]


def test_the_firewalls_keep_the_tenants_apart_and_off_the_hosts(site):
    node, neighbour, connects = site.address(1, 10), site.address(2, 3), site.sandbox.connects
    assert connects(node, site.address(1, 2), 6443)
    assert connects(site.address(0, 10), site.address(2, 2), 6443)
    assert not connects(node, neighbour, 6443)
    assert not connects(node, site.address(0, 101), 8006)
    assert not connects(node, "203.0.113.9", 443, source=neighbour)
    assert site.tenantry("sandbox", "reach", node, "203.0.113.9", 443).stdout == "passes\n"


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
    with planted(site, script) as found:
        assert words in found[code]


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
def test_so_is_what_is_shared_in_other_ways(site, vm, script, undo, code, words):
    if "scsi7" in script:
        site.admin(
            "POST",
            f"/nodes/{vm['node']}/storage/local-lvm/content",
            vmid=900,
            filename="vm-900-disk-0",
            size="1G",
        )
    script, undo = (each.replace("VM/", f"{vm['path']}/") for each in (script, undo))
    with planted(site, script, undo) as found:
        assert words in found[code]


def test_so_is_a_storage_that_was_put_in_anothers_pool(site):
    script = "pveum pool add dev\npveum acl modify /pool/dev --roles PVEDatastoreAdmin --users admin@pve\n"
    with planted(site, f"{script}pveum pool modify dev --storage tenantry-acme") as found:
        assert "was put in pool dev" in found["backing-shared"]


def test_the_network_is_not_isolated_while_the_datacenter_firewall_is_off(site):
    with planted(site, "pvesh set /cluster/firewall/options --enable 0") as found:
        assert "network not isolated: the datacenter firewall is off" in found["not-isolated"]
        assert site.sandbox.connects(site.address(1, 10), site.address(2, 3), 22)
    with planted(site, "pvesh set /cluster/firewall/options --ebtables 0") as found:
        assert "by ARP" in found["not-isolated"]


def test_nor_after_any_change_to_a_vms_wiring_until_a_refresh_mends_it(site, vm):
    at, nic = vm["path"], vm["net0"]
    for change, words in [
        (f"create {at}/firewall/rules --type out --action ACCEPT --enable 1", "has other rules"),
        (
            f"create {at}/firewall/ipset/ipfilter-net0 --cidr {site.address(2, 3)}",
            "may send from other addresses",
        ),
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
        assert words not in on_the_site(site).get("not-isolated", "")
        site.sandbox.as_root(f"pvesh {change}")
        assert words in on_the_site(site)["not-isolated"]
    assert ("warning", "not-isolated") in [each[:2] for each in site.findings("doctor", "acme", expect=0)]
    assert site.changes("up", "acme", "--refresh") == [
        "update Firewall acme-general-1",
        "update VM acme-general-1",
    ]
    assert on_the_site(site) == {}


def test_nor_if_fleet_yaml_does_not_ask_for_it_and_it_can_be_switched_on_later(site):
    for isolate in (False, True):
        with site.editing() as fleet:
            fleet["sites"]["dc1"]["firewall"]["isolate"] = isolate
        site.tenantry("up", "globex")
        found = failed(site.findings("audit", "globex", expect=int(not isolate)))
        assert ("network not isolated" in found.get("not-isolated", "")) != isolate
        assert site.sandbox.connects(site.address(2, 3), site.address(0, 1), 8006) != isolate


def test_a_credential_in_the_tenants_cluster_is_found_and_not_shown(site, acme):
    own, provisioners = site.controller_token("acme", "ccm"), site.env["PROXMOX_VE_API_TOKEN"]
    secrets = [each.partition("=")[2] for each in (own, provisioners, site.env["SANDBOX_ADMIN_TOKEN"])]
    env = [{"name": "A", "value": site.env["SANDBOX_ADMIN_TOKEN"]}]
    acme.apply(
        {**manifest("Secret", "own", None), "data": {"a": base64.b64encode(secrets[0].encode()).decode()}},
        {**manifest("ConfigMap", "notes", None), "data": {"a": f"it is {secrets[1]}, I think"}},
        manifest("Pod", "admin", {"containers": [{"name": "a", "image": "example.com/a", "env": env}]}),
    )
    found = failed(site.findings("audit", "acme", expect=1))["credential-in-tenant"]
    acme.kubectl("delete", "secret/own", "configmap/notes", "pod/admin")
    assert f"Secret default/own holds the secret of {CCM}!g0" in found
    assert "ConfigMap default/notes holds the credential of site dc1" in found
    assert "Pod default/admin holds a Proxmox token" in found
    assert not [secret for secret in secrets if secret in "".join(site.transcript[-2:])]


def test_what_cannot_be_checked_does_not_pass(site):
    file = site.fleet / "tenants/globex.yaml"
    file.rename(aside := site.root / "globex.yaml")
    found = site.findings("audit", env={"PULUMI_CONFIG_PASSPHRASE": "another"}, expect=1)
    aside.rename(file)
    assert "state-unreadable" in failed(
        site.findings("doctor", "acme", env={"PULUMI_CONFIG_PASSPHRASE": "x"})
    )
    assert [verdict for verdict, _, _ in found] == ["unverified"] * 2
    assert "passphrase does not open" in found[0][2]
    assert "has no file" in found[1][2]


@contextmanager
def ccm_patched(site, patch):
    arguments = "deployment/ccm", "-n", "tenantry-globex"
    site.management.kubectl("patch", *arguments, "--type=json", "-p", json.dumps([patch]))
    yield lambda: failed(site.findings("doctor", "globex"))
    site.management.kubectl("rollout", "undo", *arguments)


def test_doctor_explains_a_controller_that_loops_with_exit_code_0(site):
    with ccm_patched(
        site, {"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--help"}
    ) as look:
        said = eventually(lambda: "Usage" in (found := look().get("crash-loop", "")) and found)
    assert "keeps restarting: exit code 0, so it ends by itself" in said


def test_and_one_that_looks_healthy_but_cannot_resolve_proxmox(site):
    secret = site.management.get("secret", "ccm", "-n", "tenantry-globex")
    config = base64.b64decode(secret["data"]["config.yaml"]).replace(b"https://127.", b"https://pve.127.")
    patch = json.dumps({"data": {"config.yaml": base64.b64encode(config).decode()}})
    site.management.kubectl("patch", "secret/ccm", "-n", "tenantry-globex", "-p", patch)
    with ccm_patched(
        site, {"op": "add", "path": "/spec/template/metadata/annotations/a", "value": "b"}
    ) as look:
        said = eventually(lambda: look().get("name-not-resolved"))
    assert "the pod of ccm cannot resolve the name of Proxmox" in said


def test_and_a_node_that_never_joins_because_it_reaches_no_time_server(site):
    clock = {"apiVersion": "v1alpha1", "kind": "TimeSyncConfig", "ntp": {"servers": [site.address(0, 123)]}}
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}, "late": {"patches": [clock]}})
    assert "acme-late-1 has not registered" in site.tenantry("up", "acme", "--timeout=30s", expect=1).stderr
    found = failed(site.findings("doctor", "acme", expect=1))
    assert found.keys() == {"node-not-joined"}
    assert "Node acme-late-1 has not joined: kubelet says 'Waiting for time sync'" in found["node-not-joined"]
