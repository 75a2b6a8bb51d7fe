"""From no management cluster at all, on Proxmox 8.4 with one host, a flat LAN and a directory user."""

import pytest

from tests.support.site import started, taint_keys

pytestmark = pytest.mark.long

PASSWORD = "pa$$ w0rd&=%"


@pytest.fixture
def site(tmp_path):
    with started(tmp_path, "--no-management", "--proxmox=8.4", "--hosts=1") as site:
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
        yield site


@pytest.mark.minutes(3)
def test_the_first_tenant_becomes_the_management_cluster(site):
    bring_up_a_tenant_without_controllers(site)
    name_it_the_management_cluster(site)
    run_a_second_tenants_controllers_in_it(site)
    pass_doctor_and_audit_but_for_the_flat_lan(site)
    find_the_password_nowhere(site)
    destroy_both_after_the_management_cluster_is_lost(site)


def bring_up_a_tenant_without_controllers(site):
    site.write_tenant("hub", id=1, ccm=False, csi=False)
    assert f"the state and its passphrase are in {site.root / 'data'}" in site.tenantry("up").stderr
    (node,) = site.cluster("hub").nodes().values()
    assert "alpha.kubernetes.io/provided-node-ip" not in node["metadata"]["annotations"]
    assert not taint_keys(node)
    assert "providerID" not in node["spec"]
    assert not [user for user in site.admin("GET", "/access/users") if "hub" in user["userid"]]
    assert {each["principal"] for each in site.requests() if each["path"].endswith("/qemu")} == {"ops@corp"}
    assert "tag=" not in site.vms("hub")["hub-cp-1"]["net0"]


def name_it_the_management_cluster(site):
    with site.editing() as fleet:
        fleet["management"] = {"kubeconfig": {"file": "../hub.kubeconfig"}}
        fleet["sites"]["dc1"]["firewall"]["managementTenant"] = "hub"
    assert site.changes("up", "hub") == ["update Firewall hub-cp-1"]


def run_a_second_tenants_controllers_in_it(site):
    site.write_tenant("acme", id=2)
    site.tenantry("sandbox", "shell", given=site.tenantry("site-setup", "acme").stdout)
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


def pass_doctor_and_audit_but_for_the_flat_lan(site):
    assert site.findings("doctor", expect=0) == []
    assert {text[:21] for _, _, text in site.findings("audit", expect=0)} == {"its NICs have no VLAN"}


def find_the_password_nowhere(site):
    files = [path.read_text() for path in (site.root / "data").rglob("*.json")]
    assert files
    assert not [text for text in [*files, *site.transcript] if PASSWORD in text]


def destroy_both_after_the_management_cluster_is_lost(site):
    (site.fleet / "tenants/acme.yaml").unlink()
    with site.no_writes():
        assert "runs the controllers of acme" in site.tenantry("destroy", "hub", "--yes", expect=1).stderr
    site.admin("POST", f"{site.vms('hub')['hub-cp-1']['path']}/status/stop")
    assert "--forget-controllers" in site.tenantry("destroy", "acme", "--yes", expect=1).stderr
    site.tenantry("destroy", "acme", "--yes", "--forget-controllers")
    site.tenantry("destroy", "hub", "--yes")
    assert site.admin("GET", "/pools") == [{"poolid": "tenantry"}]
