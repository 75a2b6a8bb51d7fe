"""The parts of `recover` that need neither Pulumi nor a cluster."""

import gzip
import json
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network
from types import SimpleNamespace

import pytest
from pulumi import automation
from pydantic import SecretStr

from tenantry.automation.engine.explanations import DamagedStateError, explaining, naming_damage
from tenantry.automation.engine.rebuild import adopter, as_built, plugins, widening
from tenantry.automation.engine.rebuild.as_built import LiveCluster
from tenantry.automation.engine.rebuild.condition import is_level_with_the_site, judge
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.engine.state.files import StateFiles
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients.talos.node import ConfigChange
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.readiness import NodeState
from tenantry.fleet.plan.cluster import LeavingMachine, Size
from tenantry.fleet.schema.values import GIB
from tenantry.provider import wire
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.provider.talos.forecast import effects
from tenantry.sites.adoption import Adoption
from tests.support import fleets

CA = "f" * 32


def specs_of(plan):
    return {machine.name: NodeSpec.of(plan.cluster, machine) for machine in plan.cluster.machines}


def state(specs, *, serial=0, ca=CA, asked=None):
    """`asked` is what a later run wanted, which then failed."""

    def entries(nodes):
        return {name: {"spec": spec.model_dump(), "wanted": True} for name, spec in nodes.items()}

    outputs = {
        ("Secrets", "secrets"): {"fingerprint": ca},
        ("Serial", "serial"): {"serial": serial},
        ("Roster", "nodes"): {"entries": entries(asked or specs)},
        ("Rollout", "nodes"): {"nodes": entries(specs)},
    }
    resources = [
        {
            "urn": f"urn::tenantry::{kind}::{name}",
            "type": f"tenantry:talos:{kind}",
            "custom": True,
            "outputs": each,
        }
        for (kind, name), each in outputs.items()
    ]
    return StoredStack.of({"resources": resources})


@pytest.fixture
def plan(tmp_path):
    return fleets.plan(fleets.tenant(tmp_path, pools={"web": {"count": 1}}))


def test_a_node_that_runs_older_software_gets_the_spec_of_the_older_file(tmp_path, plan):
    older = specs_of(
        fleets.plan(
            fleets.tenant(
                tmp_path,
                talos="1.12.1",
                kubernetes="1.33.2",
                extensions=["siderolabs/iscsi-tools"],
                pools={"web": {"count": 1}},
            )
        )
    )
    for name, spec in specs_of(plan).items():
        assert as_built.running(spec, *older[name].software) == older[name]


@pytest.mark.parametrize(
    ("change", "foretold"),
    [
        (ConfigChange.NONE, []),
        (ConfigChange.LIVE, ["reconfigured without a reboot: web"]),
        (ConfigChange.REBOOT, ["rebooted one at a time, for its config: web"]),
    ],
)
def test_the_preview_foretells_what_talos_said_of_a_config(plan, change, foretold):
    spec = specs_of(plan)["acme-web-1"]
    found = effects({"web": as_built.with_pending(spec, change)}, {"web": spec})
    assert [effect.text for effect in found] == foretold


def test_beside_a_clouds_servers_a_static_node_counts_only_where_it_is_granted(plan):
    first = replace(
        plan.cluster.machines[0], private_address=IPv4Address("127.64.1.9"), boots_configured=True
    )
    cloud = replace(
        plan.cluster,
        machines=(first,),
        site_gives_addresses=True,
        static_networks=(IPv4Network("127.9.0.0/24"),),
    )
    nodes = {
        f"acme-metal-{each.replace('.', '-')}": NodeState(True, "", f"static://acme/{each}", {}, frozenset())
        for each in ("127.9.0.5", "127.9.1.5", "127.64.1.200")
    }
    (found,) = as_built.unlisted_static_nodes(cloud, nodes).values()
    assert (found.address, found.inner_address, found.boots_configured) == ("127.9.0.5", "127.9.0.5", False)


def test_only_a_static_node_that_tenantry_could_have_made_is_taken_in(plan):
    provider_ids = {
        "acme-metal-127-64-1-200": "static://acme/127.64.1.200",
        "acme-metal-127-64-2-200": "static://acme/127.64.2.200",
        "acme-metal-127-64-1-2": "static://acme/127.64.1.2",
        "acme-metal-127-64-1-201": "static://globex/127.64.1.201",
        "acme-metal-127-64-1-202": "static://acme/elsewhere",
        "made-up": "static://acme/127.64.1.203",
    }
    nodes = {name: NodeState(True, "", each, {}, frozenset()) for name, each in provider_ids.items()}
    found = as_built.unlisted_static_nodes(plan.cluster, nodes)
    assert [
        (name, spec.address, spec.pool, spec.control_plane, spec.handle) for name, spec in found.items()
    ] == [("acme-metal-127-64-1-200", "127.64.1.200", "metal", False, "")]


def test_a_state_is_judged_by_its_ca_and_its_serial(plan):
    specs = specs_of(plan)

    def condition(stored):
        return judge(stored, CA, 4, LiveCluster(specs), Adoption())[0]

    assert condition(None) == "damaged"
    assert condition(StoredStack()) == condition(StoredStack(exists=True)) == "lost"
    assert condition(state(specs, serial=3)) == condition(state(specs, serial=9, ca="other")) == "outdated"
    # A run that was killed leaves the state ahead of the site.
    assert condition(state(specs, serial=4)) == condition(state(specs, serial=5)) == "sound"


def test_without_a_serial_the_nodes_show_what_a_state_has_missed(plan):
    specs = specs_of(plan)
    alone = {"acme-cp-1": specs["acme-cp-1"]}
    upgraded = {**specs, "acme-web-1": specs["acme-web-1"].model_copy(update={"talos": "1.12.7"})}

    def missed(stored, live, **facts):
        return judge(stored, CA, 0, LiveCluster(live, **facts), Adoption())[1]

    assert missed(state(specs), specs) == []
    assert missed(state(alone), specs) == ["it lacks acme-web-1"]
    assert missed(state(specs), alone) == ["acme-web-1 has left"]
    assert missed(state(specs), alone, api_answers=False) == []
    assert missed(state(specs), upgraded) == ["acme-web-1 runs talos 1.12.7"]
    # A run that failed halfway is finished by the next.
    assert missed(state(specs, asked=upgraded), upgraded) == missed(state(specs, asked=alone), alone) == []


def test_a_state_with_the_sites_serial_is_sound_only_if_it_has_every_machine(plan):
    live = replace(plan, cluster=replace(plan.cluster, recorded_ca=CA, recorded_serial=2), new_machines={})
    specs = specs_of(plan)
    assert is_level_with_the_site(state(specs, serial=2), live)
    assert not is_level_with_the_site(state({"acme-cp-1": specs["acme-cp-1"]}, serial=2), live)


def test_the_machines_beyond_a_files_counts_are_recovered_too(tmp_path):
    pools = {"web": {"count": 3}, "db": {"count": 1, "disk": "50Gi"}}
    live = fleets.plan(
        fleets.tenant(tmp_path, controlPlane={"count": 3}, pools=pools, retired=["acme-web-2"])
    )
    acme = fleets.tenant(tmp_path, pools={"web": {"count": 1}}, retired=["acme-web-2", "acme-web-4"])
    leaving = [LeavingMachine(each) for each in live.cluster.machines if each.name not in acme.virtual_nodes]
    cluster = replace(fleets.plan(acme).cluster, leaving=tuple(leaving))
    hardware = {"disks": [{"name": "data", "size": "9Gi", "storage": "local-lvm"}], "bios": "ovmf"}
    site = SimpleNamespace(size_of=lambda _: Size(2, 4 * GIB, 50 * GIB), hardware_of=lambda _: hardware)
    # The program gets them as JSON.
    wider = widening.widened(acme, json.loads(json.dumps(widening.larger_pools(cluster, site))))
    # A node that the file retires by name is meant to go.
    assert wider.virtual_nodes.keys() == live.tenant.virtual_nodes.keys() - {"acme-web-4"}
    db, web = wider.pools["db"], wider.pools["web"]
    assert (db.disk, db.disks[0].size, db.bios, web.disks) == (50 * GIB, 9 * GIB, "ovmf", [])


def test_a_role_that_a_node_lacks_is_left_for_the_next_run(plan):
    spec = next(iter(specs_of(plan).values())).model_copy(update={"roles": {"a": "", "b": "new", "c": ""}})
    node = NodeState(True, "", "", {"a": "", "b": "old", "by-hand": ""}, frozenset())
    assert as_built.with_roles(spec, node).roles == {"a": "", "b": "old"}
    assert as_built.with_roles(spec, None) == spec


@pytest.mark.parametrize("method", ["Update", "Delete", "Invoke", "Call", "Construct"])
def test_no_request_that_could_write_reaches_a_plugin(tmp_path, method):
    stand_in = plugins._StandIn(tmp_path / "plugin", str(tmp_path), {}, None, ExitStack())
    assert stand_in.service(SimpleNamespace(method="/pulumirpc.ResourceProvider/Configure"))
    assert stand_in.service(SimpleNamespace(method=f"/pulumirpc.ResourceProvider/{method}")) is None


def test_nodes_that_refuse_a_new_states_ca_point_to_recover():
    with pytest.raises(TenantryError, match="tenantry recover"):
        pulumi_fails("acme-cp-1 is not trusted on 127.64.1.3: it runs with another cluster's CA")


def pulumi_fails(message):
    with explaining(), naming_damage("acme"):
        raise automation.CommandError(automation.CommandResult("", f"error: {message}", 255))


@pytest.mark.parametrize(
    "cause",
    [
        "unexpected end of JSON input",
        "unexpected EOF",
        "invalid character 'x'",
        "json: cannot unmarshal array",
    ],
)
def test_a_state_that_pulumi_cannot_parse_points_to_recover(cause):
    with pytest.raises(DamagedStateError, match=r"The state of acme is damaged.*tenantry recover acme"):
        pulumi_fails(f"failed to load checkpoint: place 1: {cause}")


def test_a_state_that_cannot_be_fetched_is_not_called_damaged():
    with pytest.raises(TenantryError) as raised:
        pulumi_fails('failed to load checkpoint: blob (key "acme.json") (code=Unknown): unexpected EOF')
    assert not isinstance(raised.value, DamagedStateError)


def test_a_folder_backends_locks_and_checkpoints_are_read_without_pulumi(tmp_path):
    files, holder = StateFiles.of(Backend(f"file://{tmp_path}", None)), {"username": "ops", "hostname": "ci"}
    lock = json.dumps(holder | {"pid": 7, "timestamp": "2027-01-14T09:15:02.123456789Z"}).encode()
    assert (files.lock_holders("acme"), files.checkpoints("acme")) == ([], {})
    for path, content in {"acme/1.json": lock, "acme/1.json.attrs": b"{}", "acme-2/1.json": lock}.items():
        files.write(f".pulumi/locks/organization/tenantry/{path}", content)
    cut = gzip.compress(b"{}")[:5]
    files.write(".pulumi/stacks/tenantry/acme.json.gz", cut)
    assert [(each.host, each.pid) for each in files.lock_holders("acme")] == [("ci", 7)]
    assert files.checkpoints("acme") == {"acme.json.gz": cut}
    files.delete_checkpoint("acme.json.gz")
    assert files.checkpoints("acme") == {}


def test_a_state_that_a_refused_restore_began_is_still_lost(tmp_path):
    acme = fleets.tenant(tmp_path)
    plan = fleets.plan(acme, fleets.applied(fleets.plan(acme)))
    plan, specs = replace(plan, cluster=replace(plan.cluster, recorded_serial=2)), specs_of(plan)
    secrets, serial, roster, rollout = state(specs, serial=2).resources
    restored = replace(secrets, outputs={**secrets.outputs, "is_from_a_backup": True})
    for resources, condition in [([roster], "lost"), ([roster, rollout], "sound")]:
        stored = StoredStack([restored, serial, *resources])
        assert is_level_with_the_site(stored, plan) == (condition == "sound")
        assert judge(stored, CA, 2, LiveCluster(specs), Adoption()) == (condition, [])


def as_secret(value):
    return {**wire.encoded(SecretStr("")), "value": value}


@pytest.mark.parametrize(
    ("declared", "stored"),
    [
        ({"logins": ["planted"]}, {"logins": ["planted"]}),
        ({"logins": [as_secret("planted")]}, {"logins": [as_secret("planted")]}),
        (as_secret({"logins": ["planted"]}), as_secret({"logins": ["planted"]})),
        (as_secret({"logins": ["changed"]}), as_secret({"logins": ["planted"]})),
        ({}, as_secret({"logins": ["planted"]})),
    ],
)
def test_a_releases_installed_values_are_secret_unless_the_files_have_them_in_the_clear(declared, stored):
    read = {"values": {"logins": ["planted"]}, "__inputs": as_secret({"values": declared})}
    outputs = adopter._read_release(SimpleNamespace(read=lambda *_: read), "", "", {"values": declared}, {})
    assert outputs == {"values": stored, "__inputs": as_secret({"values": stored})}


def test_a_record_in_a_zone_that_is_down_is_taken_to_be_as_the_files_say(plan, monkeypatch):
    monkeypatch.setattr(adopter.dns_records, "can_be_read", lambda *_: False)
    urn = "urn:pulumi:acme::tenantry::tenantry:dns:DnsRecord::api"
    record = {"name": "api.example.com", "address": "127.64.1.2", "ttl": 60, "owner": "acme"}
    adopting = adopter.Adopter(plan.cluster, None, LiveCluster({}), None, management_answers=True)
    identifier, _ = adopting.create(None, urn, wire.encoded({**record, "zone": {"domain": "example.com"}}))
    assert (identifier, adopting.unread, adopting.absent) == ("api.example.com", {urn}, set())
