"""Checks of the files beyond each field's form, and that every finding is reported at once."""

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.loading import file_warnings
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets

CHART = {"repository": "cilium", "chart": "a", "version": "1.0.0"}
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"a": "Yg=="}}


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        (
            {"addOns": {"a": CHART | {"repository": "other"}}},
            "addOns.a.repository",
            "`chartRepositories` has no 'other'",
        ),
        ({"addOns": {"a": CHART | {"chart": "../../etc"}}}, "addOns.a.chart", "is not a name"),
        ({"addOns": {"a": CHART | {"version": "*"}}}, "addOns.a.version", "an exact version"),
        ({"addOns": {"a": {"chart": "a"}}}, "addOns.a", "give either"),
        (
            {"addOns": {"a": {"manifests": [SECRET]}}},
            "addOns.a.manifests[0]",
            "a secret is never written here",
        ),
        (
            {"addOns": {"a": CHART | {"values": {"extra": [SECRET]}}}},
            "addOns.a.values",
            "a secret is never written here",
        ),
        ({"addOns": {"proxmox-ccm": CHART}}, "addOns.proxmox-ccm", "choose another"),
        ({"access": {"admins": ["system:admin"]}}, "access.admins[0].user", "no space or colon"),
        ({"access": {"admins": [{"group": "a"}]}}, "access.admins", "add `access.oidc`"),
        ({"retired": ["globex-cp-1"]}, "retired[0]", "no pool of VMs has"),
        ({"controlPlane": {"addresses": ["127.64.1.200"]}}, "controlPlane.addresses", "`kind: static`"),
        ({"pools": {"a": {"serverType": "cx23"}}}, "pools.a.serverType", "on a site of kind proxmox"),
        ({"backups": {"folder": "/"}}, "backups", "only the operator"),
    ],
)
def test_a_fault_has_its_field_and_remedy(tmp_path, fields, field, words):
    (fault,) = load_fleet(fleets.write(tmp_path, {"acme": fleets.ACME | fields})).findings["acme"]
    assert (fault.field, words in fault.message) == (field, True), fault


def test_a_tenant_of_a_static_site_gets_only_the_machines_that_it_was_given(tmp_path):
    own = {"subnet": "127.9.0.0/24", "machines": "127.9.0.10-127.9.0.19", "vip": "127.9.0.2", "link": "eth0"}
    tenants = {
        name: {"id": 1, "site": "lab", "controlPlane": {"addresses": ["127.9.0.20"]}}
        for name in ("acme", "other")
    }
    faults = load_fleet(
        fleets.write(tmp_path, tenants, sites={"lab": {"kind": "static", "tenants": {"acme": own}}})
    ).findings
    assert "machines are in 127.9.0.10-127.9.0.19" in faults["acme"][0].message
    assert "it has no machines there" in faults["other"][0].message


TOKEN = "root@pam!ci=0f8fad5b-d9cb-469f-a165-70867728950e"


def messages(fleet, name):
    return [f"{fault.field}: {fault.message}" for fault in fleet.findings_for(name)]


def test_every_fault_of_a_file_is_reported_at_once(tmp_path):
    text = b"""\
id: 1
site: dc1
kubernetes: 1.36.0
controlPlane: {count: 2, Memory: 4Gi}
pools:
  a: {cpu: 40, memory: 8, labels: {kubernetes.io/role: x}}
  B_b: {}
network: {vlan: 7}
quota: {cpu: 100}
"""
    fleet = load_fleet(fleets.write(tmp_path, {"acme": text}, {"quota": {"cpu": 16}}))
    assert [(fault.line, fault.field, fault.message[:24]) for fault in fleet.findings_for("acme")] == [
        (3, "kubernetes", "Talos 1.12.6 runs Kubern"),
        (4, "controlPlane.Memory", "unknown key; did you mea"),
        (4, "controlPlane.count", "must be 1, 3 or 5, so th"),
        (6, "pools.a.cpu", "all nodes together need "),
        (6, "pools.a.labels.kubernetes.io/role", "a kubelet may not set th"),
        (6, "pools.a.memory", "'8' is not a size with a"),
        (7, "pools.B_b", "'B_b' is not a name of u"),
        (8, "network", "only the operator may se"),
    ]


def test_a_fault_in_a_setting_that_is_inherited_says_from_where(tmp_path):
    (message,) = messages(load_fleet(fleets.write(tmp_path, defaults={"kubernetes": "1.28.0"})), "acme")
    assert message.endswith(f"(the value is from {tmp_path}/fleet.yaml:3)")


def test_a_tenant_cannot_shed_its_quota_by_naming_another_site(tmp_path):
    other = {**fleets.SITE, "network": {"cidr": "127.65.0.0/16"}, "tenants": {"acme": {"quota": {"cpu": 2}}}}
    fleet = load_fleet(fleets.write(tmp_path, sites={"dc1": fleets.SITE, "dc2": other}))
    assert messages(fleet, "acme") == [
        "site: fleet.yaml has this tenant on dc2; use that, or have it moved there"
    ]


@pytest.mark.parametrize(
    ("site", "top", "fault"),
    [
        ({"token": {"env": TOKEN}}, {}, "token.env: this is a Proxmox token"),
        ({"token": {"env": "hunter2!"}}, {}, "token.env: must be the name of a variable"),
        ({}, {"state": {"backend": "postgres://me:hunter2@example.com/db"}}, "PULUMI_BACKEND_URL"),
        (
            {"bootDisks": "tenantry-acme"},
            {},
            "bootDisks: tenantry-acme is the name of a tenant's own storage",
        ),
        ({"volumes": {"type": "dir", "path": "/srv"}}, {}, "tenants would share one backing store"),
        ({"network": {"cidr": "127.64.0.0/16", "vnet": "t{id}"}}, {}, "`vnet` and `zone` go together"),
        ({"token": "${MY_TOKEN}"}, {}, "write {env: MY_TOKEN}"),
        ({"isolate": True}, {}, "it belongs under `firewall`"),
        ({"endpoint": "pve.example.com"}, {}, "such as https://pve.example.com:8006"),
        ({"network": {"cidr": "127.64.0.5/16"}}, {}, "did you mean 127.64.0.0/16?"),
        ({"overcommit": {"memory": 0}}, {}, "overcommit.memory: must be greater than 0"),
    ],
)
def test_a_fault_in_the_operators_file(tmp_path, site, top, fault):
    with pytest.raises(FileError) as raised:
        load_fleet(fleets.write(tmp_path, site=site, **top))
    assert fault in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_files_that_are_not_read_and_names_that_lead_nowhere_get_a_warning(tmp_path):
    fleets.write(tmp_path, site={"caFile": "ca.pem", "tenants": {"acne": {}}})
    for name in ("tenants/globex.yam", "tenants/README.md", "tenants/.gitkeep", "hub.yaml"):
        (tmp_path / name).touch()
    assert [
        (each.file.name, each.message.rpartition("; ")[2])
        for each in file_warnings.find_warnings(load_fleet(tmp_path))
    ] == [
        ("fleet.yaml", "`up` will need it"),
        ("fleet.yaml", "did you mean 'acme'?"),
        ("hub.yaml", "if it is a tenant's, move it into tenants/"),
        ("globex.yam", "if it is meant to be, name it globex.yaml"),
    ]


@pytest.mark.parametrize(
    ("networks", "unreached"), [([], []), (["127.0.0.0/24"], []), (["127.0.0.1"], ["127.0.0.2", "127.0.0.3"])]
)
def test_an_endpoint_outside_the_controllers_networks_gets_a_warning(tmp_path, networks, unreached):
    hosts = "127.0.0.1", "127.0.0.2", "aliased.example.com", "unknown.example.com"
    controllers = {"proxmoxNetworks": networks, "hostAliases": {"aliased.example.com": "127.0.0.3"}}
    site = {"endpoint": [f"https://{each}:8006" for each in hosts], "controllers": controllers}
    warnings = file_warnings.find_warnings(load_fleet(fleets.write(tmp_path, site=site)))
    assert [each.message for each in warnings] == [
        f"the controllers cannot reach the endpoint at {each}; add it here" for each in unreached
    ]


STATIC_SITE = {
    "kind": "static",
    "tenants": {
        "acme": {
            "subnet": "127.64.1.0/24",
            "machines": "127.64.1.200-127.64.1.209",
            "vip": "127.64.1.2",
            "link": "enp1s0",
        }
    },
}


@pytest.mark.parametrize(
    ("top", "fields", "said"),
    [
        ({}, {}, None),
        ({}, {"pools": {"metal": {"addresses": ["127.64.1.200"]}}}, "pools.metal: these machines do not get"),
        (
            {"sites": {"dc1": STATIC_SITE}},
            {"controlPlane": {"addresses": ["127.64.1.200"]}},
            "never end their boot",
        ),
    ],
)
def test_the_guest_agent_on_static_machines_gets_a_warning(tmp_path, top, fields, said):
    tenant = fleets.ACME | fields | {"extensions": ["siderolabs/qemu-guest-agent"]}
    fleet = load_fleet(fleets.write(tmp_path, {"acme": tenant}, **top))
    assert fleet.tenant("acme")
    assert [said in str(each) for each in file_warnings.find_warnings(fleet)] == ([True] if said else [])
