"""Loads damaged copies of files that set many fields. `LOADER_FUZZ=20000` tries that many of each kind."""

import copy
import json
import os
import random
from functools import cache

import pytest
import yaml

from tenantry.fleet.document import LOADER
from tenantry.fleet.errors import FileError
from tenantry.fleet.loading import digests, file_warnings
from tenantry.fleet.loading.effective import as_yaml, effective_settings
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.loading.json_pieces import json_pieces
from tenantry.fleet.loading.validation import keys_within
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.tenant_file import TenantFile
from tenantry.sites import kind_named, kind_names
from tests.support import fleets

RUNS = int(os.environ.get("LOADER_FUZZ", "30"))

WHOLE = """\
apiVersion: tenantry/v1
id: 1
site: dc1
talos: 1.12.6
kubernetes: v1.34.3
podSubnet: 10.244.0.0/16
serviceSubnet: 10.96.0.0/12
ccm: true
csi: true
dns: [10.0.0.53]
ntp: [time.example.com, 203.0.113.123]
proxy: {http: "http://203.0.113.3:3128", https: "https://proxy.example.com", noProxy: [.example.com]}
registryMirrors: {docker.io: ["https://mirror.example.com"], "*": ["http://203.0.113.5:5000"]}
extensions: [siderolabs/iscsi-tools]
registries: {harbor.example.com: {username: puller, password: {$secret: harbor}}}
tags: {owner: payments}
cni: cilium
cilium: {version: 1.18.0, values: &values {replicas: 2, ratio: 0.5, list: [a, ~, true]}}
metallb: {values: *values}
loadBalancer: true
rotation: "1"
addOns:
  web: {repository: charts, chart: web, version: 1.2.3, namespace: web, values: {<<: *values, more: 0x10}}
  plain:
    podSecurity: baseline
    manifests:
      - |
        {apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Service, metadata: {name: b}}]}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {note: "caf\\xe9"}}
access:
  admins: [ada, {user: bob}, {group: ops}]
  viewers: [eve]
  oidc: {issuer: "https://id.example.com", clientId: k, usernameClaim: a, groupsClaim: b, scopes: [email]}
patches:
  - &patch
    machine:
      nodeLabels: {example.com/a: b}
      files:
        - content: |
            one
            two
controlPlane: {count: 3, cpu: 2, memory: 4Gi, disk: 20Gi, schedulable: false, hosted: false}
pools:
  a: &pool
    count: 2
    maxUnavailable: 1
    labels: {tier: a}
    annotations: {example.com/note: text}
    taints: ["a=b:NoSchedule", {key: c, value: d, effect: NoExecute}]
    patches: [*patch]
  b: {<<: *pool, memory: 1.5Gi}
  gpu:
    disks: [{name: data, size: 20Gi, storage: local-lvm}]
    networks: [storage]
    pci: [a4000]
    machine: q35
    bios: ovmf
    cpuType: host
    hosts: [pve1]
    kernelArgs: [mitigations=off]
  c: {addresses: [127.64.1.200], hostnames: {127.64.1.200: metal}}
  d: {min: 1, max: 3, location: ~, serverType: ~}
listeners:
  web: {name: www, ports: [{port: 443, targetPort: 30443, protocol: tcp, pools: [a], proxyProtocol: false}]}
retired: [acme-a-1]
quota: {cpu: 100, memory: 1Ti, disk: 2Ti}
endpointNames: [k8s.example.com]
firewall:
  ingress: [{cidr: 0.0.0.0/0, ports: [443, 30000-32767], protocol: TCP}]
  egress: [{cidr: [198.51.100.0/24], protocol: icmp}, {cidr: 203.0.113.0/24}]
"""
GRANTS = {
    "dataDisks": ["local-lvm"],
    "networks": {"storage": {"bridge": "vmbr1", "cidr": "127.65.0.0/16", "vlanBase": 2000}},
    "tenants": {"acme": {"pci": ["a4000"], "networks": ["storage"], "cpuTypes": ["host"]}},
}
FLEET = """\
apiVersion: tenantry/v1
state: {backend: "file://./state", passphrase: {file: passphrase.txt}}
management: {kubeconfig: {env: MANAGEMENT_KUBECONFIG}}
defaults: {talos: 1.12.6, dns: [10.0.0.53], patches: [{machine: {}}]}
chartRepositories: {charts: "oci://charts.example.com"}
backups: {bucket: "s3://backups/fleet", every: 24h, keep: 3}
runner: {waves: [1, 25%], canaries: [acme], destroy: [old], tenants: {acme: {paused: true}}, folder: ~/r}
sites:
  dc1:
    kind: proxmox
    endpoint: https://127.0.0.1:1
    token: {env: DC1_TOKEN}
    caFile: ca.pem
    vmidBase: 100000
    hosts: [pve-*]
    overcommit: {cpu: 4, memory: 1.5}
    quota: {cpu: 100}
    volumes: {type: zfspool, pool: "tank/{tenant}", size: 1Ti}
    network: {cidr: 127.64.0.0/16, prefix: 24, vlanBase: 1000}
    firewall: {isolate: true, blocked: [10.0.0.0/8], egress: [{cidr: 10.1.0.0/24, ports: 443}]}
    controllers: {hostAliases: {pve.example.com: 127.0.0.1}, resources: {requests: {cpu: 10m}}}
    tenants:
      acme:
        network: {vlan: 7, subnet: 127.65.0.0/24, gateway: 127.65.0.1, range: 127.65.0.64-127.65.0.127}
        volumes: {type: dir, path: /mnt/acme}
  lab:
    kind: static
    tenants:
      initech: {subnet: 127.66.0.0/24, machines: 127.66.0.10-127.66.0.20, vip: 127.66.0.2, link: eth0}
"""
TOKENS = [
    *b"""& * ! ? : - , # | > ' " [ ] { } % @ ` \\ ~ << <<: &a *a *pool *values !!str !!binary""".split(),
    *b"--- ... . /".split(),
    *(b" ", b"\t", b"\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", b"\xff\xfe", b"\xc2\x85", b"\xe2\x80\xa8"),
    *(
        b"\xc2\xa0",
        b"%YAML 1.1\n",
        b"%TAG ! %ff\n",
        b"!%ff",
        b"!%ed%a0%80 ",
        b"\\ud800",
        b"\\U00110000",
        b"\\0",
    ),
]
VALUES = [
    *(None, True, False, 0, -1, 989, 2**63, 10**30, 0.5, "", " ", "\n", "\0", "\x1b[2J", "[key]", "cp", "<<"),
    *("\N{ARABIC-INDIC DIGIT ONE}", "\N{SUPERSCRIPT TWO}", "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}"),
    *(
        "9" * 5000,
        "9" * 400 + ".0",
        "1:59:59",
        "0o8",
        "1e999",
        ".nan",
        "999999999T",
        "0.000000001M",
        "k" * 2000,
    ),
    *("0.0.0.0/0", "255.255.255.255/32", "127.64.2.0/24", "127.64.2.200", "::1", "0.0.0.0", "65536", "0-0"),
    *(
        "http://[",
        "http://[::1]:1",
        "http://a:99999",
        "http://\N{ACCOUNT OF}",
        "oci://",
        "http://a:b@c",
        "${A}",
    ),
    *(
        [],
        {},
        [[]],
        [None],
        [{}],
        {"": None},
        {"$patch": "delete"},
        {"kind": []},
        {"kind": "Secret", "data": 1},
    ),
    {"machine": {"nodeLabels": {"kubernetes.io/a": 1}}},
]
MODELS = [TenantFile, FleetFile, *(kind_named(name).settings_model for name in kind_names())]
KEYS = sorted({key for model in MODELS for key in keys_within(model)})
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


@cache
def data_of(text):
    return yaml.load(text, LOADER)


def with_damaged_bytes(chance, text):
    raw = bytearray(text.encode())
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(raw)), chance.randrange(len(raw))
        piece = chance.choice([b"", chance.choice(TOKENS), chance.choice(TOKENS), raw[other : other + 30]])
        raw[at : at + chance.choice([0, 0, 1, 8])] = piece
    return bytes(raw)


def with_damaged_values(chance, text):
    data = copy.deepcopy(data_of(text))
    for _ in range(chance.randint(1, 3)):
        places = list(places_in(data))
        (parent, key), (other, other_key) = chance.choice(places), chance.choice(places)
        value = copy.deepcopy(chance.choice([chance.choice(VALUES), chance.choice(VALUES), other[other_key]]))
        if isinstance(parent, dict) and chance.random() < 0.3:
            value = chance.choice([value, parent.pop(key)])
            key = chance.choice([chance.choice(KEYS), str(chance.choice(VALUES))])
        parent[key] = value
    return yaml.dump(data, Dumper=_DUMPER, encoding="utf-8")


def places_in(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return fleets.write(
        tmp_path_factory.mktemp("fuzz"),
        {"globex": {"id": 2, "site": "dc1"}},
        fleets.ISOLATED["site"] | GRANTS,
        secrets={"harbor": {"env": "HARBOR", "tenants": "all"}},
        chartRepositories={"charts": "https://charts.example.com"},
        **fleets.ISOLATED["top"],
    )


def load(folder, raw):
    """Returns the file's tenant if it is valid, having checked all that must hold for any file."""
    (file := folder / "tenants/acme.yaml").write_bytes(raw)
    fleet = load_fleet(folder)
    assert "globex" in fleet.tenants
    assert ("acme" in fleet.tenants) != bool(fleet.findings.get("acme"))
    for finding in fleet.findings_for("acme"):
        assert finding.file == file
        assert 1 <= finding.line <= len(raw.decode(errors="replace").splitlines()) + 2
        assert len(str(finding).encode()) < 5000
    if tenant := fleet.tenants.get("acme"):
        assert digests.own_fingerprint(tenant) == digests.digest(tenant.spec)
        assert digests.fingerprint(tenant)
    return tenant


def test_the_whole_file_is_valid_and_has_every_field(folder):
    assert load(folder, WHOLE.encode())
    assert {key for _, key in places_in(data_of(WHOLE))} >= keys_within(TenantFile)


def test_what_show_prints_is_a_file_with_the_same_settings(folder):
    before = load(folder, WHOLE.encode())
    after = load(folder, as_yaml(effective_settings(before)).encode())
    assert (after.settings, after.pools) == (before.settings, before.pools)
    assert after.spec == before.spec


@pytest.mark.parametrize("damaged", [with_damaged_bytes, with_damaged_values])
def test_a_damaged_profile_is_merged_or_has_faults_with_a_file_and_a_line(folder, damaged):
    files = {
        folder / "tenants/acme.yaml": f"extends: whole\n{WHOLE}",
        folder / "profiles/whole.yaml": WHOLE.replace("id: 1\n", ""),
    }
    (folder / "profiles").mkdir(exist_ok=True)
    for seed in range(RUNS):
        chance = random.Random(seed)
        victim = chance.choice(list(files))
        for path, text in files.items():
            path.write_bytes(damaged(chance, text) if path == victim else text.encode())
        file_warnings.find_warnings(fleet := load_fleet(folder))
        assert all(map(digests.own_fingerprint, fleet.tenants.values()))
        assert all(each.file in files and each.line > 0 for each in fleet.findings_for("acme")), seed


@pytest.mark.parametrize("damaged", [with_damaged_bytes, with_damaged_values])
def test_a_damaged_file_is_loaded_or_has_faults_with_a_file_and_a_line(folder, damaged):
    valid = 0
    for seed in range(RUNS):
        try:
            valid += bool(load(folder, damaged(random.Random(seed), WHOLE)))
        except Exception as error:
            error.add_note(f"The seed is {seed}, and the file is {folder}/tenants/acme.yaml.")
            raise
    assert 0 < valid < RUNS


@pytest.mark.parametrize("damaged", [with_damaged_bytes, with_damaged_values])
def test_a_damaged_fleet_file_is_loaded_or_has_faults_with_a_file_and_a_line(tmp_path, damaged):
    static = {"id": 3, "site": "lab", "controlPlane": {"addresses": ["127.66.0.10"]}}
    fleets.write(tmp_path, {"acme": fleets.ACME, "globex": {"id": 2, "site": "dc1"}, "initech": static})
    (file := tmp_path / "fleet.yaml").write_text(FLEET)
    assert len(load_fleet(tmp_path).tenants) == 3
    for seed in range(RUNS):
        file.write_bytes(damaged(random.Random(seed), FLEET))
        try:
            file_warnings.find_warnings(fleet := load_fleet(tmp_path))
            assert all(map(digests.fingerprint, fleet.tenants.values()))
        except FileError as error:
            assert {(each.file, each.line > 0) for each in error.findings} == {(file, True)}


def test_json_in_pieces_is_the_same_json():
    shared = {"b": [1, 2.5, None, True, float("inf")], "a": ("\N{GRINNING FACE}\n", {2: range(3), 1: {}})}
    value = [shared, [], shared, {"c": shared["b"]}]
    assert b"".join(json_pieces(value, str)).decode() == json.dumps(value, sort_keys=True, default=str)
