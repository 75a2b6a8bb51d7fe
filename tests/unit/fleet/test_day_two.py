"""The rules of day 2 that need no cluster."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tenantry.automation.engine import etcd_members
from tenantry.automation.reconcile.healing import NodeHealth, plan_healing
from tenantry.clients import backups
from tenantry.clients.backups import BackupStore
from tenantry.clients.talos.node import Member, Service
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan import installations, upgrades
from tenantry.fleet.schema.backups import Backups
from tenantry.fleet.schema.values import parse_release
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.provider.talos.forecast import effects
from tests.support import fleets

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LONG = NOW - timedelta(hours=1)


@pytest.mark.parametrize(
    ("wanted", "running", "former", "words"),
    [
        ("1.35.0", ["1.34.3"], None, ""),
        ("1.36.0", ["1.34.3"], None, "go to 1.35 first"),
        ("1.36.0", ["1.34.3", "1.35.0"], None, "go to 1.35 first"),
        ("1.34.2", ["1.34.3"], None, "cannot go down"),
        ("1.34.3", ["1.34.3", "1.35.0"], None, ""),
        ("1.34.2", ["1.34.3", "1.35.0"], None, "cannot go down"),
        ("1.34.3", ["1.35.0"], "1.34.3", ""),
    ],
)
def test_which_versions_are_refused(wanted, running, former, words):
    found = "".join(
        upgrades.version_problems(
            "kubernetes",
            parse_release(wanted),
            [*map(parse_release, running)],
            former and parse_release(former),
        )
    )
    assert words in found and bool(words) == bool(found)


def healing(api_answers=True, last_tried=None, members=3, workers=3, **failing):
    names = [*(f"cp{n}" for n in range(members)), *(f"w{n}" for n in range(workers))]
    nodes = [NodeHealth(name, name.startswith("cp"), *failing.get(name, ("running",))) for name in names]
    return plan_healing(
        nodes, api_answers=api_answers, last_tried=last_tried or {}, replace_after=900, now=NOW
    )


@pytest.mark.parametrize(
    ("case", "replaced", "reason"),
    [
        ({"w0": ("running", NOW)}, None, ""),
        ({"w0": ("running", LONG)}, "w0", ""),
        ({"w0": ("gone",), "cp1": ("running", LONG)}, "cp1", ""),
        ({"cp0": ("gone",), "cp1": ("running", NOW)}, None, "quorum is at risk"),
        ({"cp0": ("gone",), "cp1": ("unknown",)}, None, "quorum is at risk"),
        ({"cp0": ("gone",), "members": 1}, None, "only etcd"),
        ({"w0": ("gone",), "api_answers": False}, None, "the runner is cut off"),
        ({f"w{n}": ("running", LONG) for n in range(3)}, None, "3 of 6 nodes fail together"),
        ({"w0": ("unknown", LONG)}, None, "its host does not answer"),
        ({"w0": ("static", LONG)}, None, "static machine"),
        ({"w0": ("running", LONG), "last_tried": {"replace w0": LONG}}, None, "to no avail"),
    ],
)
def test_when_healing_replaces_and_when_it_holds_back(case, replaced, reason):
    found = healing(**case)
    assert (found.replace, reason in found.held_back, bool(found.held_back)) == (replaced, True, bool(reason))


def test_stopped_machines_are_started_even_without_quorum_but_not_at_every_sweep():
    stopped = {"cp0": ("stopped",), "cp1": ("stopped",), "api_answers": False}
    assert healing(**stopped).start == ("cp0", "cp1")
    assert healing(**stopped, last_tried={"start cp0": NOW}).start == ("cp1",)


@pytest.mark.parametrize(("failed", "expelled"), [("a", ["a"]), ("b", [])])
def test_healing_takes_a_member_out_of_etcd_only_if_all_the_others_are_healthy(failed, expelled):
    def node(name, address):
        return SimpleNamespace(
            name=name,
            address=address,
            etcd=lambda: Service("Running", name != failed),
            members=lambda: [Member(each, frozenset(each), False) for each in "abc"],
            remove_member=lambda member: removed.append(member.id),
        )

    removed, stored = (
        [],
        SimpleNamespace(control_plane={each: each for each in "abc"}, secrets=SimpleNamespace(node=node)),
    )
    with nullcontext() if expelled else pytest.raises(TenantryError, match="quorum is at risk"):
        etcd_members.expel(stored, "a")
    assert removed == expelled


def specs(folder, **fields):
    cluster = fleets.plan(fleets.tenant(folder, **{"pools": {"a": {}}, **fields})).cluster
    return {each.name: NodeSpec.of(cluster, each) for each in cluster.machines}


@pytest.mark.parametrize(
    ("fields", "lines"),
    [
        ({}, []),
        (
            {"patches": [{"machine": {"sysctls": {"a": "b"}}}]},
            ["planned: reconfigured without a reboot: acme-a-1, acme-cp-1"],
        ),
        (
            {"proxy": {"http": "http://example.com"}},
            [
                "disruptive: rebooted one at a time, for its config: acme-a-1, acme-cp-1",
                "disruptive: the cluster has no API while its one control-plane node reboots: acme-cp-1",
            ],
        ),
        (
            {"pools": {"a": {"memory": "8Gi", "maxUnavailable": 2}}},
            ["disruptive: rebooted 2 at a time, for 8Gi of memory (from 4Gi): acme-a-1"],
        ),
        (
            {"pools": {"a": {"taints": ["example.com/a:NoExecute"]}}},
            [
                "planned: reconfigured without a reboot: acme-a-1",
                "disruptive: pods that do not tolerate example.com/a are evicted: acme-a-1",
            ],
        ),
        (
            {"controlPlane": {"cpu": 4}},
            [
                "disruptive: rebooted one at a time, for 4 vCPUs (from 2): acme-cp-1",
                "disruptive: the cluster has no API while its one control-plane node reboots: acme-cp-1",
            ],
        ),
        (
            {"retired": ["acme-a-1"]},
            ["disruptive: drained, and deleted: acme-a-1", "planned: joins as a worker: acme-a-2"],
        ),
    ],
)
def test_a_preview_says_what_an_edit_is(tmp_path, fields, lines):
    assert list(map(str, effects(specs(tmp_path), specs(tmp_path, **fields)))) == lines


def test_the_heir_of_a_retired_worker_goes_to_its_host(tmp_path):
    first = fleets.plan(fleets.tenant(tmp_path, pools={"a": {"count": 2}}))
    second = fleets.plan(
        fleets.tenant(tmp_path, pools={"a": {"count": 2}}, retired=["acme-a-1"]), fleets.applied(first)
    )
    assert second.new_machines == {"acme-a-3": first.new_machines["acme-a-1"]}


@pytest.mark.parametrize(("name", "warnings"), [("acme-a-2", 0), ("acme-a-22", 1)])
def test_a_retired_name_that_no_node_had_is_pointed_out(tmp_path, name, warnings):
    first = fleets.plan(fleets.tenant(tmp_path, pools={"a": {"count": 2}}))
    second = fleets.plan(
        fleets.tenant(tmp_path, pools={"a": {"count": 1}}, retired=[name]), fleets.applied(first)
    )
    assert len(fleets.warnings(second, "retired-unknown")) == warnings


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
        (
            {"addOns": {"a": CHART | {"values": {"a": [{"4dabf18193072939515e22adb298388d": "x"}]}}}},
            "addOns.a.values",
            "a meaning to Pulumi",
        ),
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


def test_the_network_plugin_is_installed_first_and_the_load_balancer_before_the_rest(tmp_path):
    def order(**fields):
        tenant = fleets.tenant(tmp_path, loadBalancer=True, addOns={"z": CHART, "a": CHART}, **fields)
        return [each.name for each in installations.ordered_installations(fleets.plan(tenant).cluster)]

    assert order(cni="cilium") == ["cilium", "metallb", "metallb-addresses", "z", "a"]
    assert order(cni="none") == ["z", "metallb", "metallb-addresses", "a"]


@pytest.fixture(scope="module")
def shelved(tmp_path_factory):
    """A backup of several pieces."""
    folder = tmp_path_factory.mktemp("backups")
    (folder / "passphrase").write_text("one")
    place = Backups.model_validate({"folder": folder, "passphrase": {"file": folder / "passphrase"}})
    node = SimpleNamespace(snapshot=lambda path: path.write_bytes(bytes(range(256)) * 4))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backups, "_PIECE_BYTES", 100)
        backup_store = BackupStore(place, "acme")
        name = backup_store.take(node, SimpleNamespace(text="the keys", fingerprint="0" * 32), "manual")
        yield backup_store, (path := folder / "acme" / name), path.read_bytes()


def test_a_backup_opens_whole_and_shows_nothing_in_the_clear(shelved):
    backup_store, path, content = shelved
    with backup_store.open(path.name) as opened:
        assert (opened.secrets.text, opened.snapshot.read_bytes()) == ("the keys", bytes(range(256)) * 4)
    assert content.startswith(b"tenantry-backup 1\n") and b"\x1f\x8b\x08" not in content[:100]


@settings(max_examples=8)
@given(place=st.integers(18, 500), is_cut=st.booleans())
@example(place=18 + 144, is_cut=True)
def test_one_that_was_changed_or_cut_short_does_not(shelved, place, is_cut):
    backup_store, path, content = shelved
    path.write_bytes(
        content[:place] + (b"" if is_cut else bytes([content[place] ^ 1]) + content[place + 1 :])
    )
    with pytest.raises(InputError, match="does not open"), backup_store.open(path.name):
        pass


def test_one_of_a_newer_format_is_refused(shelved):
    backup_store, path, content = shelved
    path.write_bytes(content.replace(b" 1\n", b" 2\n", 1))
    with pytest.raises(TenantryError, match="newer Tenantry"), backup_store.open(path.name):
        pass
