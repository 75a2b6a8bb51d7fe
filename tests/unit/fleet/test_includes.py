"""Patches, manifests and values as people keep them: in blocks of text, and in files of their own."""

import json
import os

import pytest

from tenantry.automation.controller.sources import FolderSource
from tenantry.clients.git import Repository
from tenantry.fleet.errors import FileError
from tenantry.fleet.loading import digests, layout
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import composed
from tests.support.composed import CHART
from tests.support.site import run

TWO = "machine:\n  sysctls: {a: b}\n---\n#\n---\napiVersion: v1alpha1\nkind: EthernetConfig\nname: eth0\n"
AS_MAPPINGS = [
    {"machine": {"sysctls": {"a": "b"}}},
    {"apiVersion": "v1alpha1", "kind": "EthernetConfig", "name": "eth0"},
]


def indented(text):
    return "".join(f"    {line}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "own",
    [
        f"patches:\n  - |-\n{indented(TWO)}",
        f"patches: |\n{indented(TWO)}",
        'patches: ["@./patches/two.yaml"]',
        'patches: "@patches/two.yaml"',
        'patches: ["@files/acme/patches/two.yaml"]',
        'patches: ["@../files/shared/two.yaml"]',
        'patches: ["@../shared/two.yaml"]',
    ],
)
def test_each_form_gives_the_same_patches(tmp_path, own):
    files = {"files/acme/patches/two.yaml": TWO, "files/shared/two.yaml": TWO}
    assert composed.acme(tmp_path, own, files).spec.patches == AS_MAPPINGS


@pytest.mark.parametrize(
    "raw", [TWO.encode("utf-8-sig"), TWO.encode("utf-16"), TWO.replace("\n", "\r\n").encode()]
)
def test_an_included_file_may_be_saved_as_any_other(tmp_path, raw):
    assert composed.acme(tmp_path, 'patches: ["@p"]', {"files/acme/p": raw}).spec.patches == AS_MAPPINGS


def test_pools_profiles_and_the_defaults_include_too(tmp_path):
    files = {"files/shared/two.yaml": TWO, "profiles/p.yaml": 'pools: {a: {patches: ["@two.yaml"]}}'}
    own = 'extends: p\ncontrolPlane: {patches: ["@../shared/two.yaml"]}'
    tenant = composed.acme(tmp_path, own, files, defaults={"patches": ["@two.yaml"]})
    assert [tenant.settings.patches, *(pool.patches for pool in tenant.pools.values())] == [AS_MAPPINGS] * 3


def test_several_sets_of_values_merge_in_order(tmp_path):
    files = {"files/acme/v.yaml": "a: {b: 1, c: no}\nd: [1]\n---\nd: []"}
    own = f'addOns: {{web: {{{CHART}, values: ["@v.yaml", {{a: {{b: null}}}}, "e: 1e3"]}}}}'
    values = composed.acme(tmp_path, own, files).spec.add_ons["web"].values
    assert values == {"a": {"b": None, "c": False}, "d": [], "e": 1000}


def test_a_list_of_objects_is_unwrapped(tmp_path):
    text = """\
        {"apiVersion": "v1", "kind": "List", "items": [
          {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "a"}}]},
          {"apiVersion": "v1", "kind": "List", "items": []},
          {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "b"}}]}
    """
    tenant = composed.acme(tmp_path, 'addOns: {a: {manifests: ["@m.json"]}}', {"files/acme/m.json": text})
    assert tenant.spec.add_ons["a"].manifests == [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}}
        for kind, name in (("ConfigMap", "a"), ("Service", "b"))
    ]


def test_only_values_and_manifests_are_read_as_helm_reads_them_and_a_difference_is_named(tmp_path):
    own = f"""\
        addOns:
          no:
            {{{CHART}, values: {{
              selector: &labels {{gpu: yes}},
              quoted: "no",
              on: 1}}}}
        controlPlane: {{labels: *labels}}
    """
    tenant = composed.acme(tmp_path, own)
    assert tenant.spec.add_ons["no"].values == {"selector": {"gpu": True}, "quoted": "no", "true": 1}
    assert tenant.spec.control_plane.labels == {"gpu": "yes"}
    assert composed.shown(tmp_path, sorted(tenant.document.warnings)) == [
        "tenants/acme.yaml:6: Helm and kubectl read this as true; write true, or quote it",
        "tenants/acme.yaml:8: Helm and kubectl read this key as 'true'; quote it to keep it",
    ]


def test_an_inline_word_stays_text_where_kubernetes_takes_nothing_else(tmp_path):
    own = """\
        addOns:
          a:
            manifests:
              - {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {debug: off}, immutable: yes}
              - {apiVersion: a.example/v1, kind: A, metadata: {name: a, labels: {a: no}}, data: {debug: off}}
    """
    built_in, custom = composed.acme(tmp_path, own).spec.add_ons["a"].manifests
    assert (built_in["data"], built_in["immutable"]) == ({"debug": "off"}, True)
    assert (custom["data"], custom["metadata"]["labels"]) == ({"debug": False}, {"a": "no"})


PATCH, MANIFESTS = 'patches: [{}, "@x.yaml"]', 'addOns: {a: {manifests: "@x.yaml"}}'
VALUES = f'addOns: {{a: {{{CHART}, values: ["@x.yaml", {{b: c}}]}}}}'


@pytest.mark.parametrize(
    ("own", "included", "fault"),
    [
        (PATCH, "{}\n---\ncluster:\n  ca: {}", "files/acme/x.yaml:4: cluster.ca: Tenantry sets this itself"),
        (PATCH, "\na: b: c", "files/acme/x.yaml:2: this is not valid YAML"),
        (PATCH, "# Nothing.", "tenants/acme.yaml:3: patches[1]: that file is empty"),
        (PATCH, "- machine: {}", "files/acme/x.yaml:1: this is a list, and not a patch"),
        (PATCH, '"@x.yaml"', "files/acme/x.yaml:1: this is not a patch with keys of its own"),
        (MANIFESTS, "---\n\nkind: A", "files/acme/x.yaml:3: needs `apiVersion`"),
        (VALUES, "a:\n  password: hunter2", "files/acme/x.yaml:2: a.password: this is a secret"),
        (VALUES, "\na: .inf", "files/acme/x.yaml:2: JSON cannot hold '.inf' here; quote it"),
        (VALUES, "\na: !vault x", "files/acme/x.yaml:2: this tag would be ignored"),
        ('patches: ["@x.yaml", {cluster: {ca: {}}}]', TWO, "tenants/acme.yaml:3: patches[1].cluster.ca: "),
        ("patches:\n- |\n  {}\n  ---\n  cluster:\n    ca: {}", "", "tenants/acme.yaml:8: cluster.ca: "),
        ("patches:\n- |\n  a: b\n  c: d: e", "", "tenants/acme.yaml:6: this is not valid YAML"),
        ("patches: [x.yaml]", "", "tenants/acme.yaml:3: patches[0]: must be a patch with keys of its own"),
        (
            "patches:\n  - @x.yaml",
            "",
            "tenants/acme.yaml:4: YAML lets no text start with @ unless it is quoted",
        ),
        (
            'patches: ["@y"]',
            "",
            "tenants/acme.yaml:3: patches[0]: there is no file files/acme/y; put it there",
        ),
        ('patches: ["@a\\0"]', "", "tenants/acme.yaml:3: patches[0]: 'a\\x00' is not a file in files/acme/"),
    ],
)
def test_a_fault_names_the_file_and_line_that_it_is_in(tmp_path, own, included, fault):
    (found,) = composed.faults(composed.write(tmp_path, own, {"files/acme/x.yaml": included}))
    assert found.startswith(fault)


@pytest.mark.parametrize("path", ["shared/two.yaml", "stacks/files/shared/two.yaml", "../two.yml"])
def test_the_path_that_is_offered_for_a_wrong_one_works(tmp_path, path):
    (fault,) = composed.faults(
        composed.write(tmp_path, f'patches: ["@{path}"]', {"files/shared/two.yaml": TWO})
    )
    offered = fault.partition("did you mean ")[2].removesuffix("?")
    assert composed.acme(tmp_path, f"patches: [{offered}]").spec.patches == AS_MAPPINGS


@pytest.mark.parametrize(
    ("own", "fault"),
    [
        (
            "patches: [" + '"@big", ' * 3 + "]",
            "patches[2]: with this, and all else that it takes in, the file is la",
        ),
        ('patches: ["@many", "@many"]', "has more than 50,000 values"),
        (f"patches: {['{}'] * 257}", "patches[256]: a file includes at most 256 files and blocks"),
        ('patches: ["@deep"]', "is nested more than 40 deep"),
        ('patches: ["@huge"]', "files/acme/huge:1: the file is larger than 256 KiB"),
    ],
)
def test_included_files_count_in_the_limits(tmp_path, own, fault):
    doubling = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 13))
    texts = {
        "big": "{} " + "#" * 100_000,
        "many": doubling,
        "deep": "{a: " * 39 + "b" + "}" * 39,
        "huge": "#" * 300_000,
    }
    files = {f"files/acme/{name}": text for name, text in texts.items()}
    (found,) = composed.faults(composed.write(tmp_path, own, files))
    assert fault in found


def test_a_pipe_is_not_opened(tmp_path):
    composed.write(tmp_path, 'patches: ["@pipe"]', {"files/acme/other": ""})
    os.mkfifo(tmp_path / "files/acme/pipe")
    assert "it is a folder, a pipe or a device" in composed.faults(tmp_path)[0]


def test_profiles_and_the_defaults_include_only_shared_files(tmp_path):
    files = {"files/acme/two.yaml": TWO, "profiles/p.yaml": 'patches: ["@files/acme/two.yaml"]'}
    assert (
        "is not a file in files/shared/" in composed.faults(composed.write(tmp_path, "extends: p", files))[0]
    )
    with pytest.raises(FileError, match=r"defaults.patches\[0\]: .* is not a file in files/shared/"):
        composed.acme(tmp_path, defaults={"patches": ["@../acme/two.yaml"]})


def as_it_is(folder, _):
    return folder


def copied(folder, target):
    source = FolderSource(folder)
    source.export(source.newest(target), target, target)
    return target


def exported_from_git(folder, target):
    run("git", "init", "--quiet", folder.parent)
    run("git", "add", "stacks", cwd=folder.parent)
    Repository(folder.parent).export(
        run("git", "write-tree", cwd=folder.parent).stdout.strip(), "stacks", target
    )
    return target


@pytest.fixture(params=[as_it_is, copied, exported_from_git])
def seen(request, tmp_path):
    """Gives a fleet's folder as a command sees it, and as the runner does from either kind of source."""
    return lambda folder: request.param(folder, tmp_path / "export")


def linked(folder, links):
    for path, target in links.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).symlink_to(target)
    return folder


def test_profiles_deep_files_and_links_within_the_tenants_reach_are_read(tmp_path, seen):
    files = {"files/shared/a/b/c/d/e/two.yaml": TWO, "profiles/p.yaml": "rotation: a"}
    folder = composed.write(tmp_path / "stacks", 'extends: p\npatches: ["@link.yaml"]', files)
    linked(folder, {"files/acme/link.yaml": "in/two.yaml", "files/acme/in": "../shared/a/b/c/d/e"})
    spec = load_fleet(seen(folder)).tenant("acme").spec
    assert (spec.patches, spec.rotation) == (AS_MAPPINGS, "a")


def test_nothing_else_is_read_and_no_fault_says_what_is_there(tmp_path, seen):
    paths = ["../globex/x", "files/globex/x", "../../x", "../../../x", str(tmp_path / "x"), "../acme-two/x"]
    links = {
        "a": "../globex/x",
        "b": "../../x",
        "c": "../../../x",
        "d": tmp_path / "x",
        "e": "e",
        "f": "/gone",
    }
    own = f"patches: {[f'@{each}' for each in (*paths, *links, 'up/x')]}"
    files = dict.fromkeys(["files/globex/x", "files/acme-two/x", "x", "../x"], "hunter2: [")
    folder = composed.write(tmp_path / "stacks", own, files)
    linked(folder / "files/acme", links | {"up": "../globex"})
    found = composed.faults(seen(folder))
    assert [
        sum(words in each for each in found) for words in ("is not a file in", "a link that leads to no file")
    ] == [
        6,
        7,
    ]
    assert len(found) == 13


@pytest.mark.parametrize("links", [{"files/acme": "globex"}, {"files": "other"}])
def test_a_link_in_the_place_of_a_folder_gives_no_more_reach(tmp_path, seen, links):
    files = {"other/acme/x": TWO} if "files" in links else {"files/globex/x": TWO}
    folder = linked(composed.write(tmp_path / "stacks", 'patches: ["@x"]', files), links)
    assert "a link that leads to no file" in composed.faults(seen(folder))[0]


def test_a_folder_that_is_too_full_fails_only_the_tenant_that_includes_from_it(tmp_path, seen, monkeypatch):
    monkeypatch.setattr(layout, "MAX_FOLDER_ENTRIES", 5)
    files = {f"files/acme/in/{n}": TWO for n in range(5)} | {"files/globex/x": TWO}
    files["tenants/globex.yaml"] = '{id: 2, site: dc1, patches: ["@x"]}'
    fleet = load_fleet(seen(composed.write(tmp_path / "stacks", 'patches: ["@in/1"]', files)))
    assert "files/acme must be a folder of at most 5 files" in fleet.findings["acme"][0].message
    assert fleet.tenant("globex").spec.patches == AS_MAPPINGS


def test_the_tenants_sops_file_is_exported_and_read_only_if_the_fleet_has_a_key(tmp_path, seen):
    files = {"secrets/acme.yaml": "\na: ]"}
    assert composed.acme(tmp_path / "plain", "", files).secrets_document is None
    folder = composed.write(tmp_path / "stacks", "", files, sops={"ageKey": {"env": "AGE_KEY"}})
    assert composed.faults(seen(folder))[0].startswith("secrets/acme.yaml:2: this is not valid YAML")


def test_the_operators_credentials_in_those_folders_are_not_copied(tmp_path):
    files = dict.fromkeys(["secrets/kubeconfig.yaml", "files/token", "files/keys/age"], "hunter2")
    copy = copied(composed.write(tmp_path / "stacks", "", files), tmp_path / "copy")
    assert sorted(each.name for each in copy.rglob("*")) == ["acme.yaml", "fleet.yaml", "tenants"]


@pytest.mark.parametrize("path", ["profiles/p.yaml", "files/acme/a/b.txt", "secrets/acme.yaml"])
def test_a_folder_has_a_new_version_when_any_of_them_changes(tmp_path, path):
    source = FolderSource(composed.write(tmp_path, "", {path: "a"}))
    before = source.newest(tmp_path)
    composed.add(tmp_path, {path: "ab"})
    assert source.newest(tmp_path) != before


def test_a_json_manifest_with_a_surrogate_pair_has_a_digest_beside_a_shared_file(tmp_path):
    def digest(text):
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": text}}
        files = {"profiles/base.yaml": "{}", "files/acme/a.json": json.dumps(manifest)}
        own = 'extends: base\naddOns: {web: {manifests: "@a.json"}}'
        return digests.own_fingerprint(composed.acme(tmp_path, own, files))

    assert digest("\N{GRINNING FACE}") != digest("\N{ROCKET}")
