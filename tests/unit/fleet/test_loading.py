import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenantry.fleet.errors import FileError, InputError
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets
from tests.support.site import REPOSITORY

CLEAN = """\
id: 1
site: dc1
kubernetes: 1.34.3
pools:
  a: {count: 2, memory: 8Gi}
  b: {count: 2, memory: 8Gi}
"""


def load(folder, raw):
    return load_fleet(fleets.write(folder, {"acme": raw})).tenant("acme")


def findings_for(folder, text):
    with pytest.raises(FileError) as raised:
        load(folder, text.encode())
    return [str(fault).removeprefix(f"{folder}/tenants/") for fault in raised.value.findings]


def test_the_example_fleet_is_valid():
    acme = load_fleet(REPOSITORY / "stacks").tenant("acme")
    assert len(acme.virtual_nodes) == 6
    assert acme.has_csi


def test_id_and_site_alone_make_a_tenant(tmp_path):
    acme = fleets.tenant(tmp_path)
    assert acme.virtual_nodes == {"acme-cp-1": "cp"}
    assert acme.control_plane_is_schedulable


@pytest.mark.parametrize(
    "raw",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN}...\n".encode(),
        CLEAN.replace("1.34.3", "v1.34.3").encode(),
        CLEAN.replace("8Gi", "8GiB").encode(),
        CLEAN.replace("8Gi", "8G").encode(),
        CLEAN.replace("8Gi", "8192Mi").encode(),
        CLEAN.replace("a: {", "a: &a {").replace("b: {count: 2, memory: 8Gi}", "b: {<<: *a}").encode(),
    ],
)
def test_files_as_people_save_them_mean_the_same(tmp_path, raw):
    assert load(tmp_path, raw).spec == load(tmp_path, CLEAN.encode()).spec


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("poolz: {}", "poolz: unknown key; did you mean 'pools'?"),
        ("pools: {a: {memroy: 8Gi}}", "pools.a.memroy: unknown key; did you mean 'memory'?"),
        ("pools: {a: {memory: 8}}", "pools.a.memory: '8' is not a size with a unit"),
        ("kubernetes: 1.30", "kubernetes: '1.30' is not a full version"),
        ("kubernetes: 1.36.0", "kubernetes: Talos 1.12.6 runs Kubernetes 1.30 to 1.35, not 1.36.0"),
        ("pools: {a: {disk: 4Gi}}", "pools.a.disk: Talos needs at least 10Gi"),
        ("ccm:\xa0false\ncsi: false", "this line has a no-break space"),
        ("'[key]': 1", "[key]: unknown key"),
        ("pools: {'[key]': {}}", "is not a name"),
        (f"pools: { {f'p{n}': {} for n in range(65)} }", "at most 64 items"),
        ("id: 2", "'id' is also set on line 1"),
        ("controlPlane: {count: 2}", "controlPlane.count: must be 1, 3 or 5"),
        ("pools: {cp: {}}", "pools.cp: this name is the control plane's"),
        ("pools: {a: {labels: {kubernetes.io/role: y}}}", "a kubelet may not set this label"),
        ("pools: {a: {labels: {node-role.kubernetes.io/master: y}}}", "only the control plane has this role"),
        ("pools: {a: {patches: [{machine: {nodeLabels: {node-role.kubernetes.io/x: y}}}]}}", "`labels`"),
        ("pools: {a: {addresses: [127.64.1.200], cpuType: host}}", "static machines takes no cpuType"),
        ("pools: {a: {disks: [{name: d, size: 1Gi}, {name: d, size: 1Gi}]}}", "`disks` has d twice"),
        ("tags: {cost-center: a}", "is not a key of letters"),
        ("pools: {a: {addresses: [127.64.2.200]}}", "static machines go in 127.64.1.192-127.64.1.254"),
        ("pools: {a: {count: 151}}", "has room for 150 workers, not 151"),
        ("quota: {cpu: 1}", "quota.cpu: all nodes together need 2, but the quota in this file is 1"),
        ("volumes: {type: dir, path: /etc}", "volumes: only the operator may set this, in fleet.yaml"),
        ("patches: [{cluster: {ca: {crt: x}}}]", "patches[0].cluster.ca: Tenantry sets this itself"),
        ("proxy: {http: 'http://me:hunter2@example.com'}", "this is a URL with a password"),
        ("pools: !!python/object:os.system {}", "YAML tags are not supported"),
        ("pools: !%ed%a0%80 {}", "YAML tags are not supported"),
        ("```", "this line is a Markdown fence"),
        ("\tpools: {}", "this is not valid YAML"),
    ],
)
def test_a_fault_has_its_file_line_field_and_remedy(tmp_path, line, fault):
    (found,) = findings_for(tmp_path, f"id: 1\nsite: dc1\n{line}\n")
    assert found.startswith("acme.yaml:3: ")
    assert fault in found
    assert "hunter2" not in found


def test_alias_expansion_is_capped(tmp_path):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
    assert "expands to more than" in findings_for(tmp_path, bomb)[0]


def test_a_broken_file_blocks_its_tenant_alone(tmp_path):
    fleet = load_fleet(fleets.write(tmp_path, {"acme": fleets.ACME, "broken": b"id: [\n"}))
    assert (list(fleet.tenants), list(fleet.findings)) == (["acme"], ["broken"])


def test_a_shared_id_names_both_files(tmp_path):
    fleet = load_fleet(fleets.write(tmp_path, {"acme": fleets.ACME, "globex": fleets.ACME}))
    assert "globex.yaml" in fleet.findings_for("acme")[0].message
    assert "acme.yaml" in fleet.findings_for("globex")[0].message


def test_an_inline_secret_is_refused_and_not_echoed(tmp_path):
    with pytest.raises(FileError, match="a secret is never written here") as raised:
        load_fleet(fleets.write(tmp_path, site={"token": "me@pve!a=hunter2"}))
    assert "hunter2" not in str(raised.value)


def test_a_misspelt_tenant_gets_a_suggestion(tmp_path):
    with pytest.raises(InputError, match="did you mean 'acme'"):
        load_fleet(fleets.write(tmp_path)).tenant("acne")


KEYS = st.sampled_from(
    [
        "id",
        "site",
        "pools",
        "controlPlane",
        "count",
        "memory",
        "labels",
        "taints",
        "patches",
        "addresses",
        "proxy",
        "[key]",
        "dns",
        "a",
    ]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just("8Gi")
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3)
)


@given(
    content=st.binary(max_size=60) | st.dictionaries(KEYS, VALUES).map(lambda more: {**fleets.ACME, **more})
)
def test_any_tenant_file_is_either_loaded_or_faulted(tmp_path_factory, content):
    fleet = load_fleet(fleets.write(tmp_path_factory.getbasetemp() / "any", {"acme": content}))
    assert ("acme" in fleet.tenants) != bool(fleet.findings.get("acme"))
