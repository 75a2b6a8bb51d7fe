"""Profiles in the commands, the editors' schema, a pull request and the library."""

import json

import jsonschema
import pytest
import yaml

from tenantry import TenantClusterArgs
from tenantry.automation.pull_requests.branches import base_of, proposal_of
from tenantry.components.inputs import tenant_from
from tenantry.fleet.errors import FileError
from tenantry.fleet.loading import json_schema
from tests.support import composed, fleets
from tests.support.forge import commit, git
from tests.support.site import in_process as tenantry

FILES = {
    "profiles/p.yaml": 'kubernetes: 1.34.1\npools: {web: {count: 2, memory: 8G}}\npatches: ["@all.yaml"]',
    "files/shared/all.yaml": "machine: {sysctls: {a: '1'}}",
    "files/acme/values.yaml": "word: 'y'\nflag: y\npassword: {$secret: db}",
    "tenants/globex.yaml": "{id: 2, site: dc1, extends: p, kubernetes: 1.34.1}",
    "tenants/initech.yaml": "{id: 3, site: dc1}",
}
OWN = 'extends: p\npools: {web: {count: 3}}\ncni: cilium\ncilium: {values: "@values.yaml"}'


@pytest.fixture
def stacks(tmp_path):
    top = {"defaults": {"ntp": ["time.example.com"]}, "secrets": {"db": {"env": "DB", "tenants": "all"}}}
    return composed.write(tmp_path / "repository/stacks", OWN, FILES, **top)


def test_show_prints_the_settings_as_merged(stacks):
    shown = tenantry("show", "acme", "--fleet", stacks).stdout
    assert "word: 'y'" in shown
    assert yaml.safe_load(shown) == json.loads(tenantry("show", "acme", "--fleet", stacks, "--json").stdout)
    assert yaml.safe_load(shown) == {
        **fleets.ACME,
        "talos": "1.12.6",
        "kubernetes": "1.34.1",
        "ntp": ["time.example.com"],
        "pools": {"web": {"count": 3, "memory": "8Gi"}},
        "cni": "cilium",
        "cilium": {"values": {"word": "y", "flag": True, "password": {"$secret": "db"}}},
        "patches": [{"machine": {"sysctls": {"a": "1"}}}],
    }


def test_show_keeps_an_empty_list_that_overrides_a_default(tmp_path):
    composed.write(tmp_path, "ntp: []", defaults={"ntp": ["time.example.com"]})
    assert json.loads(tenantry("show", "--fleet", tmp_path, "--json").stdout)["ntp"] == []


@pytest.mark.parametrize("command", [("show", "acme"), ("validate",)])
def test_a_fault_in_a_profile_is_bad_input(stacks, command):
    composed.add(stacks, {"profiles/p.yaml": "\nntp: 1"})
    result = tenantry(*command, "--fleet", stacks)
    assert (result.exit_code, result.stderr.count("profiles/p.yaml:2: ntp: must be a list")) == (2, 1)


def test_profiles_are_checked_while_the_fleets_file_is_broken(stacks):
    composed.add(stacks, {"profiles/p.yaml": "ntp: 1", "fleet.yaml": "["})
    faults = json.loads(tenantry("validate", "--fleet", stacks, "--json").stdout)["faults"]
    assert [each["file"].removeprefix(f"{stacks}/") for each in faults] == ["fleet.yaml", "profiles/p.yaml"]


@pytest.mark.parametrize(("name", "lines"), [("acme", [1]), ("initech", [])])
def test_validate_shows_one_tenant_the_warnings_about_its_files(stacks, name, lines):
    composed.add(stacks, {"files/shared/all.yaml": "machine: {kubelet: {extraArgs: {config: a}}}"})
    warnings = json.loads(tenantry("validate", name, "--fleet", stacks, "--json").stdout)["warnings"]
    assert [each["line"] for each in warnings] == lines


PARTIAL = {
    "access": {"oidc": {"clientId": "a"}},
    "pools": {"gone": None, "web": {"labels": {"a": None}, "patches": "@a"}},
    "registries": {"a.example.com": {"username": "b"}},
    "addOns": {"a": {"values": ["@a", {}]}, "b": {"manifests": ["@b"]}},
    "patches": ["@a", "machine: {}", {}],
}


@pytest.mark.parametrize(
    ("schema", "file", "is_valid"),
    [
        (json_schema.tenant_file_schema, {"id": 1, "extends": ["a"], **PARTIAL}, True),
        (json_schema.tenant_file_schema, {"extends": "a"}, False),
        (json_schema.tenant_file_schema, {"id": 1}, False),
        (json_schema.tenant_file_schema, {**fleets.ACME, "access": PARTIAL["access"]}, False),
        (json_schema.tenant_file_schema, {"id": 1, "extends": "a", "firewall": {"egress": [{}]}}, False),
        (json_schema.profile_schema, {"extends": "a", **PARTIAL}, True),
        (json_schema.profile_schema, {"id": 1}, False),
        (json_schema.profile_schema, {"patches": {"machine": {}}}, False),
    ],
)
def test_the_editors_schema_leaves_keys_to_profiles_and_takes_includes(schema, file, is_valid):
    jsonschema.Draft202012Validator.check_schema(schema := schema())
    assert jsonschema.Draft202012Validator(schema).is_valid(file) == is_valid


@pytest.mark.parametrize(
    ("edit", "affected", "held_back"),
    [
        ({"profiles/p.yaml": FILES["profiles/p.yaml"].replace("count: 2", "count: 4")}, ["globex"], []),
        ({"profiles/p.yaml": FILES["profiles/p.yaml"].replace("1.34.1", "1.34.9")}, ["acme"], ["globex"]),
        ({"profiles/unused.yaml": "cni: none"}, [], []),
        ({"files/shared/all.yaml": "machine: {}"}, ["acme", "globex"], []),
        ({"files/acme/values.yaml": "a: b"}, ["acme"], []),
    ],
)
def test_a_pull_request_affects_the_tenants_that_a_file_changes(stacks, tmp_path, edit, affected, held_back):
    commit(stacks.parent)
    git(stacks, "switch", "--quiet", "--create", "topic")
    composed.add(stacks, edit)
    head = commit(stacks.parent)
    git(stacks, "switch", "--quiet", "main")
    proposal = proposal_of(base_of(stacks, "main", tmp_path / "scratch"), head, tmp_path / "scratch")
    assert (proposal.affected, list(proposal.held_back)) == (affected, held_back)


def test_a_spec_extends_and_includes_as_a_file_does(stacks):
    on_file = tenant_from("acme", TenantClusterArgs(stacks), {})
    given = tenant_from("acme", TenantClusterArgs(stacks, fleets.ACME | yaml.safe_load(OWN)), {})
    assert given.spec == on_file.spec
    spec = {"id": 4, "site": "dc1", "extends": "p", "pools": {"web": None}}
    assert tenant_from("hooli", TenantClusterArgs(stacks, spec), {"acme": given.document}).spec.pools == {}
    with pytest.raises(FileError, match=r"<spec of hooli>:1: patches\[0\]: .* not a file in files/hooli/"):
        tenant_from("hooli", TenantClusterArgs(stacks, spec | {"patches": ["@../acme/values.yaml"]}), {})
