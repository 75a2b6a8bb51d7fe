"""From no management cluster at all, on Proxmox 8.4 with one host, a flat LAN and a directory user."""

import pytest

from tests.support.site import commands_in, failed, started, taint_keys

PASSWORD = "pa$$ w0rd&=%"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with started(tmp_path_factory.mktemp("first"), "--no-management", "--proxmox=8.4", "--hosts=1") as site:
        site.admin("POST", "/access/users", userid="ops@corp", password=PASSWORD)
        with site.editing() as fleet:
            dc1 = fleet["sites"]["dc1"]
            del dc1["token"]
            dc1 |= {"username": "ops@corp", "password": {"env": "OPS_PASSWORD"}}
            dc1["network"] = {"cidr": dc1["network"]["cidr"], "gateway": site.address(0, 254)}
            dc1["volumes"] = {"type": "zfspool", "pool": "tank/tenants/{tenant}"}
            dc1["controllers"] = {"providerId": "capmox"}
        site.tenantry("sandbox", "shell", given=site.tenantry("site-setup").stdout.splitlines()[-1])
        site.env |= {"OPS_PASSWORD": PASSWORD, "XDG_DATA_HOME": str(site.root / "data")}
        for name in ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE"):
            del site.env[name]
        site.write_tenant("hub", id=1, ccm=False, csi=False)
        yield site


def test_ci_is_refused_a_local_state(site):
    assert "Set `state.backend`" in site.tenantry("up", env={"CI": "true"}, expect=2).stderr


def test_a_tenant_without_controllers_needs_no_management_cluster(site):
    assert f"the state and its passphrase are in {site.root / 'data'}" in site.tenantry("up").stderr
    (node,) = site.cluster("hub").nodes().values()
    assert "alpha.kubernetes.io/provided-node-ip" not in node["metadata"]["annotations"]
    assert not taint_keys(node)
    assert "providerID" not in node["spec"]
    assert not [user for user in site.admin("GET", "/access/users") if "hub" in user["userid"]]
    assert {each["principal"] for each in site.requests() if each["path"].endswith("/qemu")} == {"ops@corp"}
    assert "tag=" not in site.vms("hub")["hub-cp-1"]["net0"]


def test_a_missing_dataset_is_refused(site):
    with site.editing() as fleet:
        fleet["management"] = {"kubeconfig": {"file": "../hub.kubeconfig"}}
    site.write_tenant("acme", id=2)
    with site.no_writes():
        refusal = site.tenantry("up", "acme", expect=1).stderr
        listed = site.tenantry("preview", "acme", expect=1).stdout
    assert "ZFS dataset tank/tenants/acme does not exist on pve1" in refusal
    assert commands_in(refusal) == commands_in(listed) == "zfs create -p -o quota=500G tank/tenants/acme"
    site.tenantry("sandbox", "shell", given=site.tenantry("site-setup", "acme").stdout)


def test_a_management_cluster_that_the_isolation_would_cut_off_is_refused(site):
    assert failed(site.findings("doctor", expect=1)).keys() == {"management-cut-off"}
    with site.no_writes():
        assert "firewall.managementTenant: hub" in site.tenantry("up", "acme", expect=1).stderr
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["firewall"]["managementTenant"] = "hub"
    assert site.changes("up", "hub") == ["update Firewall hub-cp-1"]


def test_it_then_serves_as_the_management_cluster(site):
    assert "warning" not in site.tenantry("up").stderr
    pods = site.cluster("hub").get("pods", "-n", "tenantry-acme")
    assert [(pod["spec"]["nodeName"], pod["status"]["phase"]) for pod in pods] == [
        ("hub-cp-1", "Running")
    ] * 2
    acme = site.cluster("acme")
    node = acme.nodes()["acme-cp-1"]
    assert node["spec"]["providerID"] == f"proxmox://{node['status']['nodeInfo']['systemUUID']}"
    volume = acme.run_pod_with_volume("data", "acme-cp-1")
    assert site.volumes("tenantry-acme") == [f"tenantry-acme:vm-102999-{volume['metadata']['name']}"]
    site.tenantry("preview", "--refresh", "--check")


def test_doctor_and_audit_pass_but_say_what_a_flat_lan_leaves_open(site):
    assert site.findings("doctor", expect=0) == []
    assert {text[:21] for _, _, text in site.findings("audit", expect=0)} == {"its NICs have no VLAN"}
    assert not site.sandbox.connects(site.address(2, 3), site.address(1, 3), 6443)


def test_the_password_is_nowhere(site):
    files = [path.read_text() for path in (site.root / "data").rglob("*.json")]
    assert files
    assert not [text for text in [*files, *site.transcript] if PASSWORD in text]


def test_the_management_cluster_neither_manages_itself_nor_goes_before_its_tenants(site):
    site.write_tenant("hub", id=1)
    with site.no_writes():
        assert (
            "hub.yaml:1: ccm: this is the management cluster" in site.tenantry("up", "hub", expect=2).stderr
        )
        site.write_tenant("hub", id=1, ccm=False)
        assert "runs the controllers of acme" in site.tenantry("destroy", "hub", "--yes", expect=1).stderr


def test_a_tenant_can_be_destroyed_after_its_management_cluster_is_lost(site):
    site.admin("POST", f"{site.vms('hub')['hub-cp-1']['path']}/status/stop")
    assert "--forget-controllers" in site.tenantry("destroy", "acme", "--yes", expect=1).stderr
    site.tenantry("destroy", "acme", "--yes", "--forget-controllers")
    site.tenantry("destroy", "hub", "--yes")
    assert site.admin("GET", "/pools") == [{"poolid": "tenantry"}]
