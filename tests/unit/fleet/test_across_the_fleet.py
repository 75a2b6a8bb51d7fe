"""Checks that need more than one file, and that every fault is reported at once."""

import base64
import gzip

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.loading import file_warnings
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.secret_scanning import Unpacker
from tests.support import fleets

GLOBEX = {"id": 2, "site": "dc1"}
TOKEN = "root@pam!ci=0f8fad5b-d9cb-469f-a165-70867728950e"
KEY = "-----BEGIN EC PRIVATE KEY-----\nhunter2\n"


def granted(**grant):
    return {"tenants": {"globex": grant}}


def messages(fleet, name):
    return [f"{fault.field}: {fault.message}" for fault in fleet.findings_for(name)]


@pytest.mark.parametrize(
    ("globex", "site", "shared"),
    [
        (fleets.ACME, {}, "id 1, VMIDs 101000-101999, addresses 127.64.1.0-127.64.1.255, VLAN 1001 on vmbr0"),
        (GLOBEX, granted(network={"vlan": 1001}), "VLAN 1001 on vmbr0"),
        (GLOBEX, granted(network={"subnet": "127.64.1.128/25"}), "subnet 127.64.1."),
        (GLOBEX, granted(volumes={"type": "zfspool", "pool": "tank//acme/"}), "ZFS dataset tank/acme"),
        (
            GLOBEX,
            {
                "network": {"cidr": "127.64.0.0/16", "zone": "zz", "vnet": "t{id}"},
                **granted(network={"zone": "zz", "vnet": "t1"}),
            },
            "VNet t1",
        ),
    ],
)
def test_a_clash_is_one_fault_in_each_file_which_names_the_other(tmp_path, globex, site, shared):
    fleet = load_fleet(fleets.write(tmp_path, {"acme": fleets.ACME, "globex": globex}, site))
    for name, other in (("acme", "globex"), ("globex", "acme")):
        (message,) = messages(fleet, name)
        assert shared in message
        assert f"shared with {tmp_path}/tenants/{other}.yaml:" in message


@pytest.mark.parametrize(
    ("second", "number", "shared"),
    [
        ({"vmidBase": 99500, "network": {"cidr": "127.65.0.0/16"}}, 2, "VMIDs"),
        ({"endpoint": "https://127.0.0.2:1"}, 1, "addresses"),
        ({"endpoint": "https://127.0.0.2:1", "network": {"cidr": "127.65.0.0/16"}}, 1, None),
    ],
)
def test_sites_share_vmids_only_on_one_cluster_but_addresses_always(tmp_path, second, number, shared):
    sites = {"dc1": fleets.SITE, "dc2": {**fleets.SITE, **second}}
    fleet = load_fleet(
        fleets.write(tmp_path, {"acme": fleets.ACME, "globex": {"id": number, "site": "dc2"}}, sites=sites)
    )
    assert [each.split()[1] for each in messages(fleet, "globex")] == ([shared] if shared else [])


def test_tenants_on_a_flat_lan_share_its_subnet(tmp_path):
    network = {"cidr": "127.64.0.0/24", "prefix": 27, "gateway": "127.64.0.1"}
    fleet = load_fleet(fleets.write(tmp_path, {"acme": fleets.ACME, "globex": GLOBEX}, {"network": network}))
    assert messages(fleet, "acme") == messages(fleet, "globex") == []


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        (
            {"pools": {"a": {"addresses": ["127.64.1.200"]}}},
            "pools.a.addresses[0]: address 127.64.1.200 would be",
        ),
        (
            {"serviceSubnet": "127.64.1.0/24"},
            "serviceSubnet: 127.64.1.0/24 overlaps the addresses 127.64.1.0-",
        ),
        ({"id": 1, "poolz": {}}, "id: id 1, "),
    ],
)
def test_a_file_that_reaches_into_a_neighbour_names_it_and_does_not_block_it(tmp_path, fields, fault):
    fleet = load_fleet(fleets.write(tmp_path, {"acme": fleets.ACME, "globex": {**GLOBEX, **fields}}))
    assert any(each.startswith(fault) and "acme.yaml" in each for each in messages(fleet, "globex"))
    assert messages(fleet, "acme") == []


def test_an_id_inside_the_fleets_service_range_is_that_tenants_fault_alone(tmp_path):
    tenants = {"acme": fleets.ACME, "globex": {**GLOBEX, "id": 16, "serviceSubnet": "127.99.0.0/20"}}
    fleet = load_fleet(fleets.write(tmp_path, tenants, defaults={"serviceSubnet": "127.64.16.0/20"}))
    assert messages(fleet, "acme") == []
    assert "lie in the serviceSubnet of" in messages(fleet, "globex")[0]


def test_archives_in_a_file_are_opened_only_up_to_a_bound():
    unpacker, packed = Unpacker(10_000), base64.b64encode(gzip.compress(b" " * 10**6)).decode()
    assert sum(len(layer) for _ in range(5) for layer in unpacker.layers_of(packed)) == 10_000 + 5 * len(
        packed
    )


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
    "fields",
    [
        {"token": "hunter2"},
        {"pools": {"a": {"labels": {"a": TOKEN}}}},
        {"pools": {"a": {"annotations": {"a": base64.b64encode(KEY.encode()).decode()}}}},
        {"patches": [{"kind": "RegistryAuthConfig", "name": "a", "password": "hunter2"}]},
        {"patches": [{"machine": {"env": {"https_proxy": "http://me:hunter2@example.com"}}}]},
        {
            "patches": [
                {"cluster": {"inlineManifests": [{"name": "a", "contents": "kind: Secret\ndata: {}"}]}}
            ]
        },
    ],
)
def test_a_secret_written_inline_is_refused_and_never_echoed(tmp_path, fields):
    (message,) = messages(load_fleet(fleets.write(tmp_path, {"acme": {**fleets.ACME, **fields}})), "acme")
    assert "a secret is never written here" in message
    assert "hunter2" not in message
    assert TOKEN[-12:] not in message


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


def test_words_that_only_look_secret_pass(tmp_path):
    pools = {"auth": {"labels": {"auth": "oidc", "token": "ring"}, "annotations": {"a": "me@example.com"}}}
    assert fleets.tenant(tmp_path, pools=pools).clashes == ()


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
