"""`init`, `new`, `schema` and `site-setup TENANT`: what comes before any site is contacted."""

import json
import shlex
from functools import cache

import jsonschema
import pytest
import yaml

from tenantry.automation.engine.state.backend import backend_of
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sandbox.certificates import KeyPair
from tests.support import fleets
from tests.support.site import REPOSITORY
from tests.support.site import in_process as tenantry


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_init_and_new_make_a_valid_isolated_fleet(repository):
    assert tenantry("init").exit_code == 0
    for name in ("acme", "globex"):
        assert tenantry("new", name).exit_code == 0
    result = tenantry("validate")
    assert (result.exit_code, result.stderr) == (0, "")
    fleet = load_fleet(repository / "stacks")
    assert [tenant.spec.id for tenant in fleet.tenants.values()] == [1, 2]
    assert fleet.sites["dc1"].firewall.isolate
    assert (repository / "__main__.py").read_text() == (REPOSITORY / "__main__.py").read_text()
    assert (repository / "requirements.txt").read_text() == f"tenantry @ {REPOSITORY.as_uri()}\n"


def test_init_takes_a_flat_lan_and_copies_only_the_certificate(repository):
    pair = KeyPair.new_authority("ca")
    (repository / "both.pem").write_text(pair.key + pair.certificate)
    options = "--cidr=127.64.0.0/24", "--gateway=127.64.0.1", "--dns=127.64.0.1", "--ca-file=both.pem"
    assert tenantry("init", "a fleet", *options, "--backend", "file://./a#b,c").exit_code == 0
    fleet = load_fleet(repository / "a fleet/stacks")
    assert (fleet.sites["dc1"].network.prefix, fleet.file.state.backend) == (27, "file://./a#b,c")
    assert fleet.sites["dc1"].ca_file.read_text() == pair.certificate


@pytest.mark.parametrize("option", ["--endpoint", "--cidr", "--gateway", "--dns", "--site", "--backend"])
def test_a_bad_option_is_named_and_nothing_is_written(repository, option):
    result = tenantry("init", option, "x: {y}\nz")
    assert (result.exit_code, contents(repository)) == (2, {})
    assert option in result.stderr


@pytest.mark.parametrize(("backend", "is_mistyped"), [("s4://state", True), ("s3://state", False)])
def test_a_mistyped_backend_gets_a_warning(repository, backend, is_mistyped):
    said = [tenantry("init", "--backend", backend).stderr, tenantry("validate").stderr]
    said.append(backend_of(load_fleet(repository / "stacks")).notice or "")
    assert ["takes s4:// for Pulumi Cloud" in each for each in said] == [is_mistyped] * 3


def test_init_writes_the_jobs_of_each_forge_and_says_what_they_need(repository):
    said = tenantry("init", "--ci=gitea", "--ci=gitlab").stderr
    assert {".gitea", ".gitlab-ci.yml"} == {each.name for each in repository.glob(".git[ehl]*")}
    assert "need a `state.backend`" in said
    assert "need their secrets" in tenantry("init", "shared", "--backend=s3://state").stderr
    assert "CI jobs" not in tenantry("init", "none", "--ci=none").stderr


def test_an_unknown_site_is_called_unknown(repository):
    tenantry("init")
    assert "has no site 'dc9'; did you mean 'dc1'?" in tenantry("new", "acme", "--site=dc9").stderr


def test_init_overwrites_nothing(repository):
    (repository / ".gitignore").write_text("mine")
    (repository / "requirements.txt").write_text("mine")
    before = contents(repository)
    assert "requirements.txt" in tenantry("init").stderr
    assert contents(repository) == before
    (repository / "requirements.txt").unlink()
    tenantry("init")
    assert (repository / ".gitignore").read_text().startswith("mine\n.venv/\n")
    assert (tenantry("init").exit_code, tenantry("init").stdout) == (0, "")


@pytest.mark.parametrize(
    ("tenants", "site", "number"),
    [
        ({"a": {"id": 1, "site": "dc1"}, "b": {"id": 3, "site": "dc1"}}, {}, 4),
        ({"broken": b"id: 7\npools: ["}, {}, 8),
        ({"a": {"id": 255, "site": "dc1"}}, {}, 1),
        ({}, {"network": {"cidr": "127.64.0.0/24", "prefix": 27, "gateway": "127.64.0.40"}}, 1),
        ({}, {"endpoint": "https://127.64.1.40:1"}, 2),
        ({"a": {"id": 1, "site": "dc1"}}, {"tenants": {"a": {"network": {"vlan": 1002}}}}, 3),
    ],
)
def test_new_takes_the_next_id_that_is_free_and_fits(tmp_path, tenants, site, number):
    tenantry("new", "acme", "--fleet", fleets.write(tmp_path, tenants, site))
    acme = load_fleet(tmp_path).tenant("acme")
    assert (acme.spec.id, acme.clashes) == (number, ())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["acme"], "has a tenant acme already"),
        (["../up"], "is not a name"),
        (["globex", "--id", "1"], "would be shared with"),
        (["globex", "--workers", "9"], "the quota in fleet.yaml is 8"),
        (["globex", "--site", "dc2"], "did you mean 'dc1'"),
    ],
)
def test_new_refuses_and_writes_nothing(tmp_path, arguments, message):
    before = contents(fleets.write(tmp_path, site={"quota": {"cpu": 8}}))
    result = tenantry("new", *arguments, "--fleet", tmp_path)
    assert (result.exit_code, contents(tmp_path)) == (2, before)
    assert message in result.stderr


@cache
def validator_for(kind):
    schema = json.loads(tenantry("schema", kind).stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def schema_errors(kind, data):
    return list(validator_for(kind).iter_errors(data))


def test_the_schemas_take_the_examples(repository):
    tenantry("init")
    for folder in (REPOSITORY, repository):
        assert schema_errors("fleet", yaml.safe_load((folder / "stacks/fleet.yaml").read_text())) == []
    acme = yaml.safe_load((REPOSITORY / "stacks/tenants/acme.yaml").read_text())
    pools = {"a": None, "b": {"memory": "8G", "labels": {"n": 1}, "taints": ["a=b:NoSchedule"]}}
    rules = {"egress": [{"cidr": "0.0.0.0/0", "ports": 443}, {"cidr": ["0.0.0.0/0"], "ports": [1, "2-3"]}]}
    assert (
        schema_errors("tenant", acme)
        == schema_errors("tenant", {**acme, "pools": pools, "firewall": rules})
        == []
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"poolz": {}},
        {"id": 0},
        {"controlPlane": {"memory": 8}},
        {"kubernetes": 1.30},
        {"controlPlane": {"count": 2}},
    ],
)
def test_the_schema_refuses_what_validate_does(fields):
    assert schema_errors("tenant", {**fleets.ACME, **fields})


def test_the_fleets_schema_looks_inside_a_site():
    assert schema_errors(
        "fleet", {"apiVersion": "tenantry/v1", "sites": {"dc1": {**fleets.SITE, "image": "local"}}}
    )


@pytest.mark.parametrize("name", ["Controllers", "ProxmoxSite", "StaticSite"])
def test_the_fleets_schema_keeps_the_released_names_of_its_definitions(name):
    assert json.loads(tenantry("schema", "fleet").stdout)["$defs"][name]["title"] == name


def test_a_tenants_setup_lists_all_that_the_operator_supplies_and_runs_only_commands(tmp_path):
    site = {"tenants": {"acme": {"network": {"zone": "zz", "vnet": "acme"}}}}
    mirrors = {"registryMirrors": {"ghcr.io": ["https://example.com/$(id);id"]}}
    script = tenantry(
        "site-setup", "acme", "--fleet", fleets.write(tmp_path, {"acme": fleets.ACME | mirrors}, site)
    ).stdout
    assert [shlex.split(line, comments=True)[:6] for line in script.splitlines() if line[:1] not in "#"] == [
        ["zfs", "create", "-p", "-o", "quota=500G", "tank/acme"],
        ["pveum", "acl", "modify", "/sdn/zones/zz/acme", "--roles", "TenantryNetwork"],
    ]
    for topic in (
        "Network: VNet acme",
        "Gateway: 127.64.1.1",
        "DNS",
        "NTP",
        "Registries",
        "the runner",
        "management",
    ):
        assert topic in script


def test_it_does_not_list_a_neighbours_network(tmp_path):
    result = tenantry(
        "site-setup", "copy", "--fleet", fleets.write(tmp_path, dict.fromkeys(["acme", "copy"], fleets.ACME))
    )
    assert (result.exit_code, result.stdout) == (2, "")


def test_validate_checks_the_tenant_files_even_if_fleet_yaml_is_broken(tmp_path):
    fleets.write(tmp_path, {"acme": {**fleets.ACME, "poolz": {}}}, {"imagez": "local"})
    faults = json.loads(tenantry("validate", "--json", "--fleet", tmp_path).stdout)["faults"]
    assert [fault["field"] for fault in faults] == ["sites.dc1.imagez", "poolz"]
