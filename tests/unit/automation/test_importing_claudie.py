"""What `import claudie` writes for a manifest, and what it says of all that it does not carry over."""

import json
from copy import deepcopy
from pathlib import Path

import pytest
import yaml

from tenantry.fleet.document import value_in
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets
from tests.support.site import in_process

SAMPLE = Path(__file__).parents[2] / "support" / "claudie.yaml"
SECRET, MANIFEST = yaml.safe_load_all(SAMPLE.read_text())
HETZNER = {"kind": "hetzner", "token": {"env": "HCLOUD_{id}"}, "locations": ["hel1"]}

CONTROL, WEB, WEB_US = (("nodePools", "dynamic", index) for index in range(3))
RACK = ("nodePools", "static", 0)
CLUSTER = ("kubernetes", "clusters", 0)
EU_HTTP, US_HTTPS = (("loadBalancers", "roles", index) for index in (1, 4))
LB_EU, LB_US = (("loadBalancers", "clusters", index) for index in range(2))


def edited(*edits):
    """Each edit is a place in the manifest's `spec`, and the fields to set there."""
    manifest = deepcopy(MANIFEST)
    for place, fields in edits:
        value_in(manifest["spec"], place).update(fields)
    return manifest


def run(folder, *documents, options=()):
    (file := folder / "manifest.yaml").write_text(yaml.safe_dump_all(documents))
    return in_process("import", "claudie", file, "--fleet", folder / "stacks", *options)


class Imported:
    """A successful import, whose files are valid."""

    def __init__(self, folder, *documents):
        done = run(folder, *documents, options=["--json"])
        assert done.exit_code == 0, done.output
        result = json.loads(done.stdout)
        self.fleet = load_fleet(folder / "stacks")
        assert self.fleet.faults_of(self.fleet.names()) == []
        self.notes = result["notes"]
        self.files = {Path(path).stem: yaml.safe_load(text) for path, text in result["files"].items()}
        self.shop = self.files.get("shop")

    def says(self, *place):
        field = "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in place)
        found = (each for each in self.notes if each["field"] == f"spec{field}")
        return "\n".join(f"{each['outcome']}: {each['message']}" for each in found)


def test_the_sample_becomes_a_valid_fleet(tmp_path):
    done = in_process("import", "claudie", SAMPLE, "--fleet", tmp_path)
    assert f"{SAMPLE}:27: spec.nodePools.dynamic[0].image: changed: the nodes run Talos" in done.stdout
    assert in_process("validate", "--fleet", tmp_path).exit_code == 0
    shop = load_fleet(tmp_path).tenant("shop")
    assert (shop.site.locations, str(shop.settings.kubernetes)) == (["hel1", "hil", "sin"], "1.34.3")
    assert [*map(str, shop.site.grant("shop").static)] == ["203.0.113.16/29"]
    assert {name: (each.location, each.count, each.most) for name, each in shop.virtual_pools.items()} == {
        "cp": ("hel1", 1, 1),
        "web-asia": ("sin", 1, 1),
        "web-eu": ("hel1", 1, 4),
        "web-us": ("hil", 1, 3),
    }
    assert {name: len(each.addresses) for name, each in shop.static_pools.items()} == {
        "database": 3,
        "rack": 5,
    }
    assert shop.pools["web-eu"].labels == {"region": "eu", "release": "1.10"}
    assert shop.pools["web-asia"].annotations == {"example.com/tags": '["web", "asia"]'}
    assert [(each.key, each.value) for each in shop.pools["database"].taints] == [
        ("example.com/database", "true")
    ]
    assert {
        each.name: [(port.port, port.node_port, port.pools, port.proxy_protocol) for port in each.ports]
        for each in shop.spec.listeners.values()
    } == {
        "eu": [(8080, 30080, ["web-eu"], True), (8443, 30443, ["web-eu"], True)],
        "us": [(8443, 30443, ["web-us"], True)],
        "asia": [(8443, 30443, ["web-asia"], False)],
    }
    assert shop.endpoint_names == ["api.shop.example.com"]


def test_a_retired_type_becomes_its_size_only_where_it_is_retired(tmp_path):
    shop = Imported(tmp_path, MANIFEST).shop
    assert shop["controlPlane"] == {"count": 1, "location": "hel1", "cpu": 3, "memory": "4Gi", "disk": "80Gi"}
    assert shop["pools"]["web-us"]["serverType"] == "cpx21"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same(tmp_path, encoding):
    def result(raw):
        (file := tmp_path / "manifest.yaml").write_bytes(raw)
        return json.loads(
            in_process("import", "claudie", file, "--fleet", tmp_path, "--dry-run", "--json").stdout
        )

    assert result(SAMPLE.read_text().replace("\n", "\r\n").encode(encoding)) == result(SAMPLE.read_bytes())
    assert [each.name for each in tmp_path.iterdir()] == ["manifest.yaml"]


def test_no_secret_is_copied_or_shown(tmp_path):
    value = SECRET["stringData"]["credentials"]
    exported = edited(((), {"token": value})) | {"metadata": {"annotations": {"last-applied": value}}}
    done = run(tmp_path, {"kind": "List", "items": [SECRET, exported]}, options=["--dry-run"])
    assert "items[0]: left out: a Secret is never copied" in done.stderr
    assert "lb-asia" in done.stdout
    assert value not in done.output
    (tmp_path / "broken.yaml").write_text(f"kind: Secret\nstringData:\n  token: *{value}\n")
    done = in_process("import", "claudie", tmp_path / "broken.yaml", "--fleet", tmp_path)
    assert "broken.yaml:3: this names no anchor" in done.stderr


def mappings_in(data, at=()):
    if isinstance(data, dict):
        yield at
    if isinstance(data, dict | list):
        for step, each in data.items() if isinstance(data, dict) else enumerate(data):
            if step not in ("labels", "annotations", "secretRef", "templates"):
                yield from mappings_in(each, (*at, step))


def test_an_unknown_key_is_listed_wherever_it_is(tmp_path):
    places = list(mappings_in(MANIFEST["spec"]))
    imported = Imported(tmp_path, edited(*((place, {"novel": 1}) for place in places)))
    assert len(places) > 40
    assert [place for place in places if "left out" not in imported.says(*place, "novel")] == []


@pytest.mark.parametrize(
    ("place", "key", "value"),
    [
        (("providers", 0), "templatesRef", {"name": "templates"}),
        (WEB, "machineSpec", {"nvidiaGpuCount": 1}),
        (WEB, "spot", True),
        (WEB, "storageDiskSize", 80),
        (CONTROL, "storageDiskSize", 80),
        (WEB, "count", 2),
        ((*WEB, "providerSpec"), "externalNetworkName", "public"),
        ((*WEB, "labels"), "kubernetes.io/role", "web"),
        ((*WEB, "labels"), "team", "two words"),
        (RACK, "sshPort", 2222),
        ((*RACK, "nodes", 0), "endpoint", "2001:db8::1"),
        (CLUSTER, "installationProxy", {"mode": "on"}),
        ((*LB_US, "dns"), "alternativeNames", ["www"]),
    ],
)
def test_what_has_no_counterpart_is_listed(tmp_path, place, key, value):
    assert "left out" in Imported(tmp_path, edited((place, {key: value}))).says(*place, key)


def test_of_two_taints_with_one_key_the_first_stays(tmp_path):
    taints = [{"key": "gpu", "effect": each} for each in ("Sometimes", "NoSchedule", "NoExecute")]
    imported = Imported(tmp_path, edited((WEB, {"taints": taints})))
    assert imported.shop["pools"]["web-eu"]["taints"] == ["gpu:NoSchedule"]
    assert [bool(imported.says(*WEB, "taints", index)) for index in range(3)] == [True, False, True]


@pytest.mark.parametrize(
    ("version", "talos", "kubernetes"),
    [
        ("1.30", None, "1.30.0"),
        ("v1.35.2", None, "1.35.2"),
        ("1.36.0", "1.13.0", "1.36.0"),
        ("1.99", None, "1.34.3"),
    ],
)
def test_kubernetes_keeps_its_version_if_a_talos_runs_it(tmp_path, version, talos, kubernetes):
    shop = Imported(tmp_path, edited((CLUSTER, {"version": version}))).shop
    assert (shop.get("talos"), shop["kubernetes"]) == (talos, kubernetes)


def test_control_pools_become_one_with_a_majority(tmp_path):
    imported = Imported(tmp_path, edited(((*CLUSTER, "pools"), {"control": ["control", "web-us"]})))
    assert (imported.shop["controlPlane"]["count"], imported.shop["controlPlane"]["location"]) == (3, "hel1")
    assert "has 3 nodes, not 2" in imported.says(*CLUSTER, "pools", "control")
    assert "one pool of servers in hel1" in imported.says(*WEB_US)


def test_another_provider_takes_its_pools_and_names_along(tmp_path):
    aws = {"name": "aws", "providerType": "aws"}
    imported = Imported(
        tmp_path,
        edited(
            ((), {"providers": [*MANIFEST["spec"]["providers"], aws]}),
            ((*WEB_US, "providerSpec"), {"name": "aws"}),
            ((*LB_EU, "dns"), {"provider": "aws", "dnsZone": "a-managed-zone"}),
        ),
    )
    assert "web-us" not in imported.shop["pools"]
    assert [*imported.shop["listeners"]] == ["lb-eu", "lb-asia"]
    for place in (("providers", 2), WEB_US, (*US_HTTPS, "targetPools", 0), LB_US, (*LB_EU, "dns")):
        assert "left out" in imported.says(*place)


def test_a_role_that_spans_network_zones_gets_a_listener_in_each(tmp_path):
    imported = Imported(tmp_path, edited((EU_HTTP, {"targetPools": ["web-eu", "web-us"]})))
    listeners = imported.shop["listeners"]
    assert [each["port"] for each in listeners["lb-eu"]["ports"]] == [8080, 8443]
    assert (listeners["lb-eu-2"]["name"], listeners["lb-eu-2"]["ports"][0]["pools"]) == ("eu-2", ["web-us"])
    assert "lb-eu, lb-eu-2" in imported.says(*LB_EU, "roles")


def test_names_are_fitted_and_each_manifest_makes_its_own_tenants(tmp_path):
    def other(name):
        pools = {"control": ["control"], "compute": ["cp"]}
        edits = (CLUSTER, {"name": name, "pools": pools}), (WEB, {"name": "cp"})
        manifest = edited(*edits)
        del manifest["spec"]["loadBalancers"]
        return manifest

    long = "1st_Cluster-of-the-platform"
    imported = Imported(
        tmp_path, edited(((*LB_US, "dns"), {"hostname": "API.example.com."})), other(long), other("shop")
    )
    ids = {name: each.spec.id for name, each in imported.fleet.tenants.items()}
    assert ids == {"shop": 1, "x1st-cluster-of-the-pl": 2, "shop-2": 3}
    assert [*imported.files["shop-2"]["pools"]] == ["cp-2"]
    assert imported.shop["listeners"]["lb-us"]["name"] == "api-2"
    assert "no tenant has the pool rack" in imported.says(*RACK)


def test_the_private_network_avoids_static_machines_and_zones_do_not_nest(tmp_path):
    edits = ((*RACK, "nodes", 0), {"endpoint": "10.0.0.5"}), ((*LB_US, "dns"), {"dnsZone": "us.example.com"})
    imported = Imported(tmp_path, edited(*edits))
    assert imported.files["fleet"]["sites"]["hetzner"]["tenants"]["shop"]["network"] == "10.1.0.0/16"
    assert [*imported.files["fleet"]["dnsZones"]] == ["example.com"]
    assert "end in example.com" in imported.says(*LB_US, "dns", "dnsZone")


@pytest.mark.parametrize(
    ("place", "fields", "words"),
    [
        ((*RACK, "nodes", 0), {"endpoint": "<public-IP>"}, "nodes[0].endpoint: '<public-IP>' is not"),
        ((*LB_EU, "dns"), {"dnsZone": "<dns-zone>"}, "dns.dnsZone: '<dns-zone>' is not"),
        ((*CLUSTER, "pools"), {"compute": ["wbe"]}, "there is no pool wbe"),
        (WEB, {"name": "control"}, "another pool has this name"),
        (WEB, {"autoscaler": {"min": 3, "max": 2}}, "`min` is more than `max`"),
        (WEB, {"serverType": None}, "serverType: is required"),
        (WEB, {"labels": ["a"]}, "labels: must be a mapping"),
        (("providers", 0), {"providerType": "gcp"}, "no cluster with a pool on Hetzner"),
    ],
)
def test_a_faulty_manifest_is_named_and_nothing_is_written(tmp_path, place, fields, words):
    done = run(tmp_path, edited((place, fields)))
    assert (done.exit_code, (tmp_path / "stacks").exists()) == (2, False)
    assert words in done.stderr
    assert "manifest.yaml:" in done.stderr


def test_a_file_without_a_manifest_is_refused(tmp_path):
    assert "holds no InputManifest" in run(tmp_path, SECRET, ["a list"]).stderr
    assert "Cannot read" in in_process("import", "claudie", tmp_path / "none.yaml").stderr


def test_a_fleet_that_exists_is_told_what_it_lacks_and_is_never_edited(tmp_path):
    stacks = fleets.write(tmp_path / "stacks")
    assert "Name a site of kind hetzner" in run(tmp_path, MANIFEST).stderr
    sites = {"dc1": fleets.SITE, "cloud": HETZNER | {"locations": ["ash", "hel1"]}}
    fleets.write(stacks, sites=sites)
    refusal, _, needed = run(tmp_path, MANIFEST).stderr.partition("never edits:")
    assert "site cloud grants only ash, hel1" in refusal
    assert yaml.safe_load(needed)["sites"]["cloud"]["locations"][:2] == ["ash", "hel1"]
    assert yaml.safe_load(needed)["dnsZones"]["example.com"]["tenants"] == ["shop"]
    assert not (stacks / "tenants" / "shop.yaml").exists()

    before = (fleets.write(stacks, sites=sites | yaml.safe_load(needed)["sites"]) / "fleet.yaml").read_text()
    imported = Imported(tmp_path, MANIFEST)
    assert (imported.shop["site"], imported.shop["id"]) == ("cloud", fleets.ACME["id"] + 1)
    assert "until `dnsZones` in fleet.yaml grants it" in imported.says(*LB_EU, "dns", "dnsZone")
    assert (stacks / "fleet.yaml").read_text() == before
    assert "has a tenant shop already" in run(tmp_path, MANIFEST).stderr


def test_a_tenants_file_is_never_overwritten(tmp_path):
    (own := tmp_path / "stacks" / "tenants" / "shop.yaml").parent.mkdir(parents=True)
    own.write_text("id: 7\n")
    assert "exist already, so nothing was written" in run(tmp_path, MANIFEST).stderr
    assert (own.read_text(), (tmp_path / "stacks" / "fleet.yaml").exists()) == ("id: 7\n", False)
