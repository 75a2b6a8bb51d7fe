"""`extends`: the rule of merging, where faults are reported, and what counts as whose change."""

import pytest

from tenantry.fleet.loading import digests, new_tenant
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.loading.profile_warnings import profile_warnings
from tests.support import composed, fleets
from tests.support.composed import CHART

BASE = f"""\
kubernetes: 1.33.5
dns: [10.0.0.53, 10.0.0.54]
access: {{admins: [ada]}}
patches: [{{machine: {{sysctls: {{a: base}}}}}}]
pools:
  web: {{count: 2, memory: 8Gi, labels: {{tier: web, team: a}}}}
  gpu:
addOns:
  web: {{{CHART}, values: {{image: {{tag: one, pull: always}}, hosts: [a], login: {{user: a}}}}}}
"""


def merged(folder, own, **top):
    return composed.acme(folder, f"extends: base\n{own}", {"profiles/base.yaml": BASE}, **top)


def test_a_tenant_with_a_profile_is_the_tenant_with_its_text(tmp_path):
    assert merged(tmp_path / "one", "").spec == composed.acme(tmp_path / "two", BASE).spec


def test_mappings_merge_and_other_values_replace(tmp_path):
    spec = merged(tmp_path, "dns: [10.0.0.55]\npools: {web: {count: 5, labels: {team: b}}, db: {}}").spec
    assert (list(map(str, spec.dns)), list(spec.pools)) == (["10.0.0.55"], ["web", "gpu", "db"])
    web = spec.pools["web"]
    assert (web.count, web.memory, web.labels) == (5, 8 * 2**30, {"tier": "web", "team": "b"})


def test_patches_and_admins_add_up_after_those_of_the_defaults(tmp_path):
    own = "access: {admins: [bob]}\npatches: [{machine: {sysctls: {a: own}}}]"
    settings = merged(
        tmp_path, own, defaults={"patches": [{"machine": {"sysctls": {"a": "fleet"}}}]}
    ).settings
    assert [each["machine"]["sysctls"]["a"] for each in settings.patches] == ["fleet", "base", "own"]
    assert [each.user for each in settings.access.admins] == ["ada", "bob"]


def test_null_removes_what_a_profile_sets(tmp_path):
    tenant = merged(tmp_path, "kubernetes: null\npools: {gpu: null, never: ~, web: {labels: {team: null}}}")
    assert str(tenant.settings.kubernetes) == "1.34.3"
    assert {name: pool.labels for name, pool in tenant.spec.pools.items()} == {"web": {"tier": "web"}}
    (warning,) = composed.shown(tmp_path, tenant.document.warnings)
    assert warning.startswith("tenants/acme.yaml:5: pools.never: with `extends`, null means no such pool")


@pytest.mark.parametrize(
    "own",
    [
        "pools:\n  web:\n    # count: 3\n",
        "pools:\n",
        "pools:\n  <<: {web: }\n",
        "pools:\n  gpu: &same\n    count:\n  web: *same\n",
    ],
)
def test_a_key_with_nothing_after_it_removes_nothing(tmp_path, own):
    assert merged(tmp_path, own).spec.pools["web"].count == 2


def test_values_merge_as_in_helm_so_that_a_null_reaches_the_chart(tmp_path):
    own = "addOns: {web: {values: {image: {tag: two, pull: null}, hosts: [], login: {$secret: db}, a: }}}"
    tenant = merged(tmp_path, own, secrets={"db": {"env": "DB", "tenants": "all"}})
    assert tenant.spec.add_ons["web"].values == {
        "image": {"tag": "two", "pull": None},
        "hosts": [],
        "login": {"$secret": "db"},
        "a": None,
    }


def test_each_profile_is_merged_once_after_those_that_it_extends(tmp_path):
    def layer(name, extends):
        return f"extends: {extends}\nrotation: {name}\npatches: [{{machine: {{sysctls: {{a: {name}}}}}}}]"

    files = {f"profiles/{name}.yml": layer(name, "base") for name in ("eu", "prod")}
    spec = composed.acme(tmp_path, "extends: [prod, eu]", files | {"profiles/base.yaml": BASE}).spec
    assert [each["machine"]["sysctls"]["a"] for each in spec.patches] == ["base", "prod", "eu"]
    assert spec.rotation == "eu"


@pytest.mark.parametrize(
    ("own", "profile", "fault"),
    [
        ("", "\npools: {a: {memroy: 8Gi}}", "profiles/p.yaml:2: pools.a.memroy: unknown key; did you mean"),
        ("pools: {a: {cpu: x}}", "pools: {a: {}}", "tenants/acme.yaml:4: pools.a.cpu: 'x' is not"),
        (
            "pools: {a: {cpu: 1}}",
            "pools:\n  a:\n    disk: 1Gi",
            "profiles/p.yaml:3: pools.a.disk: Talos needs",
        ),
        ("", "\n\nquota: {cpu: 1}", "profiles/p.yaml:3: quota.cpu: all nodes together need 2"),
        (
            "patches: [{}]",
            "patches:\n- {}\n- cluster: {ca: {}}",
            "profiles/p.yaml:3: patches[1].cluster.ca: Tenantry sets this itself",
        ),
        (
            "patches: [{cluster: {ca: {}}}]",
            "patches: [{}, {}]",
            "tenants/acme.yaml:4: patches[0].cluster.ca: Tenantry sets this itself",
        ),
        ("", "\nproxy: {http: 'http://a:hunter2@b'}", "profiles/p.yaml:2: proxy.http: this is a URL with a"),
        ("", "a: b\npools: ]", "profiles/p.yaml:2: this is not valid YAML"),
        ("", "\nid: 4", "profiles/p.yaml:2: id: no two tenants share an id"),
        ("", "- a", "profiles/p.yaml:1: a profile has the keys of a tenant's file"),
        (
            "",
            "\nextends: p",
            "profiles/p.yaml:2: extends: the profiles extend each other in a circle, p -> p",
        ),
        (
            "",
            "extends: [p.yaml]",
            "profiles/p.yaml:1: extends[0]: profiles/ has no 'p.yaml'; did you mean 'p'?",
        ),
        ("", "extends: ../tenants/acme", "profiles/p.yaml:1: extends: profiles/ has no '../tenants/acme'"),
        ("", "extends: {a: b}", "profiles/p.yaml:1: extends: must be a profile's name"),
        ("", "# Nothing.", "profiles/p.yaml:1: the file is empty"),
        ("extend: p", "{}", "tenants/acme.yaml:4: extend: unknown key; did you mean 'extends'?"),
    ],
)
def test_a_fault_names_the_file_and_line_that_it_is_in(tmp_path, own, profile, fault):
    (found,) = composed.faults(composed.write(tmp_path, f"extends: p\n{own}", {"profiles/p.yaml": profile}))
    assert found.startswith(fault)


def test_a_broken_profile_blocks_only_its_tenants_and_is_listed_once(tmp_path):
    tenants = {f"t{n}": {"id": n, "site": "dc1", "extends": "p"} for n in range(2, 9)}
    composed.add(fleets.write(tmp_path, {"acme": fleets.ACME, **tenants}), {"profiles/p.yaml": "cni: weave"})
    fleet = load_fleet(tmp_path)
    assert list(fleet.tenants) == ["acme"]
    (fault,) = composed.shown(tmp_path, fleet.faults_of(fleet.names()))
    assert fault.startswith("profiles/p.yaml:1: cni: ")
    assert fault.endswith("(for t2, t3, t4, t5, t6 and 2 more)")
    assert list(profile_warnings(fleet)) == []
    assert new_tenant.file_for(fleet, "initech", "dc1", {"control_plane": 1, "workers": 0}, None)[0] == 9


@pytest.mark.parametrize("link", ["profiles", "profiles/p.yaml"])
def test_no_profile_is_read_through_a_link(tmp_path, link):
    folder = composed.write(tmp_path / "stacks", "extends: p")
    composed.add(tmp_path, {"profiles/p.yaml": "hunter2: x"})
    (folder / link).parent.mkdir(exist_ok=True)
    (folder / link).symlink_to(tmp_path / link)
    (fault,) = composed.faults(folder)
    assert "may not be a link" in fault


def test_profiles_count_in_the_limits(tmp_path):
    chain = {f"profiles/p{n}.yaml": f"extends: p{n + 1}" for n in range(20)}
    assert "at most 16 profiles" in composed.faults(composed.write(tmp_path, "extends: p0", chain))[0]
    large = {f"profiles/{name}.yaml": "{} " + "#" * 150_000 for name in "ab"}
    (fault,) = composed.faults(composed.write(tmp_path, "extends: [a, b]", large))
    assert fault.startswith("tenants/acme.yaml:3: extends: with this, and all else that it takes in")


def test_a_fault_that_no_tenant_meets_is_a_warning(tmp_path):
    files = {
        "profiles/masked.yaml": "talos: new\nproxy: {http: 'http://a:hunter2@b'}",
        "profiles/partial.yaml": "addOns: {web: {values: {a: b}}}\npools: {a: null}\npoolz: {}",
        "profiles/torn.yaml": "pools: [",
    }
    folder = composed.write(tmp_path, "extends: masked\ntalos: 1.12.6\nproxy: null", files)
    found = composed.shown(folder, sorted(profile_warnings(load_fleet(folder))))
    assert [each.partition(": ")[0] for each in found] == [
        "profiles/masked.yaml:1",
        "profiles/masked.yaml:2",
        "profiles/partial.yaml:3",
        "profiles/torn.yaml:2",
    ]
    assert "hunter2" not in "".join(found)


OWN = 'extends: p\npatches: ["@own.yaml", "@files/shared/all.yaml"]\ncontrolPlane: {labels: {a: 1.30}}\n'
FILES = {
    "profiles/p.yaml": "pools: {a: {count: 1}}",
    "files/acme/own.yaml": "machine: {sysctls: {a: one}}",
    "files/shared/all.yaml": "machine: {sysctls: {b: one}}",
}


@pytest.mark.parametrize(
    ("edit", "differs", "is_its_own"),
    [
        ({"profiles/p.yaml": "pools: {a: {count: 2}}"}, True, False),
        ({"files/shared/all.yaml": "machine: {sysctls: {b: two}}"}, True, False),
        ({"files/acme/own.yaml": "machine: {sysctls: {a: two}}"}, True, True),
        ({"tenants/acme.yaml": composed.HEAD + OWN.replace("1.30", "1.3")}, True, True),
        ({"tenants/acme.yaml": f"# A comment.\n{composed.HEAD}{OWN}"}, False, False),
        ({"files/acme/own.yaml": "machine:\n  sysctls:\n    a: one  # laid out anew"}, False, False),
        ({"profiles/p.yaml": "pools: {a: {count: 1}}  # a comment"}, False, False),
    ],
)
def test_a_change_of_a_shared_file_is_not_the_tenants_own(tmp_path, edit, differs, is_its_own):
    earlier = load_fleet(composed.write(tmp_path / "one", OWN, FILES))
    before = earlier.tenant("acme")
    own_before = digests.own_fingerprint(before)
    after = load_fleet(composed.write(tmp_path / "two", OWN, FILES | edit), earlier=earlier).tenant("acme")
    assert digests.files_digest(before) != digests.files_digest(after)
    assert digests.tenants_differ(before, after) == differs
    assert (own_before != digests.own_fingerprint(after)) == is_its_own
    is_shared = next(iter(edit)).startswith(("profiles", "files/shared"))
    one, two = (digests.shared_files_digest(tmp_path / name) for name in ("one", "two"))
    assert (one != two) == is_shared


def test_a_tenant_whose_files_are_the_same_is_not_checked_again(tmp_path):
    earlier = load_fleet(composed.write(tmp_path / "one", OWN, FILES))
    later = load_fleet(composed.write(tmp_path / "two", OWN, FILES), earlier=earlier).tenant("acme")
    assert later.spec is earlier.tenant("acme").spec
    assert later.document.finding(("pools", "a"), "").file == tmp_path / "two/profiles/p.yaml"
