"""The real `prepare-member`, etcd and etcdutl with the chart's settings, reached by port-forwarding."""

import base64
import json
import os
import subprocess
from contextlib import suppress

import pytest

from tenantry.clients.hosted.etcd import HostedEtcd
from tenantry.clients.talos.config import new_secrets
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.etcd import Condition, VolumeSpec, member_names, problems
from tenantry.hosted_programs import etcd_api
from tenantry.provider.hosted.etcd_members import Members
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT
from tenantry.provider.rollout.steps import Steps
from tenantry.toolchain.hosting import hosting_programs
from tests.support import fleets, hosted_charts, loopback_etcd
from tests.support.site import eventually

pytestmark = pytest.mark.engine

ALL = member_names(3)


@pytest.fixture(scope="module")
def chart_pod(programs, tmp_path_factory):
    plan = hosted_charts.plan_of(fleets.hosted_tenant(tmp_path_factory.mktemp("fleet")))
    return hosted_charts.pods_in(hosted_charts.control_plane(plan))["etcd"]["spec"]


@pytest.fixture
def pods(chart_pod, server_thread, tmp_path, monkeypatch):
    settings = json.loads(chart_pod["initContainers"][0]["command"][-1].removeprefix("--settings="))
    with loopback_etcd.running(server_thread, tmp_path, hosted_charts.cluster_secrets(), settings) as found:
        # Here, no DNS gives a member a host that starts with its name.
        names = {f"https://{host}:{etcd_api.PEER_PORT}": name for name, host in found.hosts.items()}
        monkeypatch.setattr("tenantry.fleet.health.etcd.member_at", names.get)
        yield found


@pytest.fixture
def etcd(pods):
    with HostedEtcd(pods.kubeconfig, "acme", hosted_charts.cluster_secrets()) as client:
        yield client


def await_conditions(etcd, *wanted):
    eventually(lambda: [each.condition for each in etcd.members()] == list(wanted), 60)


def bootstrap(pods, etcd, names):
    for name in names:
        pods.start(name)
    await_conditions(etcd, *[Condition.EMPTY] * len(names))
    etcd.bootstrap(names[0])
    if names[1:]:
        pods.replicas = len(names)
        changing(etcd, len(names), []).settle()
    await_conditions(etcd, *[Condition.HEALTHY] * len(names))


def put(etcd, member, key, value):
    """Returns the new revision."""
    with etcd.api(member) as api:
        reply = api._call("kv/put", key=_encoded(key.encode()), value=_encoded(value))
    return int(reply["header"]["revision"])


def get(etcd, member, key, **options):
    with etcd.api(member) as api:
        found = api._call("kv/range", key=_encoded(key.encode()), **options).get("kvs")
    return base64.b64decode(found[0]["value"]) if found else None


def listed(etcd, member="etcd-0"):
    with etcd.api(member) as api:
        return {each.name: each for each in api.members()}


def changing(etcd, count, progress):
    return Members(etcd, count, VolumeSpec(8 * 2**30), Steps(90, progress.append, DEFAULT_ENVIRONMENT))


def _encoded(data):
    return base64.b64encode(data).decode()


def test_three_members_heal_one_lost_volume_and_never_start_empty_after_losing_all(pods, etcd):
    bootstrap(pods, etcd, ALL)
    put(etcd, "etcd-0", "kept", b"yes")
    before = listed(etcd)

    pods.kill("etcd-2", lose_volume=True)
    pods.start("etcd-2")
    await_conditions(etcd, *[Condition.HEALTHY] * 3)
    assert get(etcd, "etcd-2", "kept", serializable=True) == b"yes"
    after = listed(etcd)
    assert [after[name].id == before[name].id for name in ALL] == [True, True, False]

    pods.kill(*ALL)
    assert {each.condition for each in etcd.members()} == {Condition.SILENT}
    for name in ALL:
        pods.start(name)
    await_conditions(etcd, *[Condition.HEALTHY] * 3)
    assert get(etcd, "etcd-1", "kept") == b"yes"

    pods.kill(*ALL, lose_volume=True)
    for name in ALL:
        pods.start(name)
    await_conditions(etcd, *[Condition.EMPTY] * 3)
    assert "a restore is needed: tenantry restore acme" in problems(etcd.members(), "acme")[-1]
    eventually(lambda: "a restore is needed" in pods.pods["etcd-0"].log.read_text().splitlines()[-1])


def test_a_snapshot_starts_one_member_at_a_later_revision_and_another_joins_as_a_learner(
    pods, etcd, tmp_path
):
    bootstrap(pods, etcd, ["etcd-0"])
    large, snapshot = os.urandom(2**20), tmp_path / "snapshot"
    old = put(etcd, "etcd-0", "large", large)
    pods.cut_after = 2**19
    with pytest.raises(TemporaryError, match="etcd-0 failed"):
        etcd.snapshot(snapshot)
    pods.cut_after = None
    etcd.snapshot(snapshot)
    seen = put(etcd, "etcd-0", "later", b"lost")

    damaged = tmp_path / "damaged"
    damaged.write_bytes(snapshot.read_bytes()[:-1] + bytes([snapshot.read_bytes()[-1] ^ 1]))
    for _ in range(2):
        pods.kill("etcd-0", lose_volume=True)
        pods.start("etcd-0")
        await_conditions(etcd, Condition.EMPTY)
        with pytest.raises(TemporaryError, match=r"etcdutl snapshot restore failed: .*sha256"):
            etcd.restore("etcd-0", damaged)
        assert not list((tmp_path / "etcd-0").iterdir())
        etcd.restore("etcd-0", snapshot)
        await_conditions(etcd, Condition.HEALTHY)
        assert (get(etcd, "etcd-0", "large"), get(etcd, "etcd-0", "later")) == (large, None)
        with pytest.raises(TemporaryError, match="compacted"):
            get(etcd, "etcd-0", "large", revision=old)
        seen, earlier = put(etcd, "etcd-0", "later", b"lost"), seen
        assert seen > earlier + 1

    pods.start("etcd-1")
    learner = eventually(lambda: listed(etcd).get("etcd-1"), 60)
    assert learner.is_learner

    def promote():
        with suppress(TemporaryError), etcd.api("etcd-0") as api:
            api.promote(learner)
            return True

    eventually(promote, 60)
    await_conditions(etcd, Condition.HEALTHY, Condition.HEALTHY)
    assert get(etcd, "etcd-1", "large") == large


def test_one_member_grows_to_three_and_shrinks_again_although_the_leader_leaves(pods, etcd):
    bootstrap(pods, etcd, ["etcd-0"])
    put(etcd, "etcd-0", "kept", b"yes")
    pods.replicas, progress = 3, []
    for name in ALL[1:]:
        pods.start(name)

    changing(etcd, 3, progress).settle()
    members = listed(etcd)
    assert {name: each.is_learner for name, each in members.items()} == dict.fromkeys(ALL, False)

    with etcd.api("etcd-0") as api:
        leader = next(name for name, each in members.items() if each.id == api.status()["leader"])
    with etcd.api(leader) as api:
        api.pass_leadership(members["etcd-1"])
    changing(etcd, 1, progress).shrink()
    pods.kill(*ALL[1:])

    assert [each for each in progress if "taking out" in each][:2] == [
        "taking out etcd-1",
        "taking out etcd-2",
    ]
    assert (listed(etcd).keys(), get(etcd, "etcd-0", "kept")) == ({"etcd-0"}, b"yes")


def test_a_full_etcd_takes_writes_again_once_it_has_a_larger_quota(pods, etcd):
    pods.settings["quota-backend-bytes"], pods.replicas, progress = 2**20, 1, []
    bootstrap(pods, etcd, ["etcd-0"])
    with pytest.raises(TemporaryError, match="database space exceeded"):
        for index in range(1000):
            put(etcd, "etcd-0", f"key {index}", os.urandom(2**15))

    def restart_with(quota):
        pods.kill("etcd-0")
        pods.settings["quota-backend-bytes"] = quota
        pods.start("etcd-0")
        changing(etcd, 1, progress).settle()

    with pytest.raises(TenantryError, match="etcd is full"):
        restart_with(2**18)
    restart_with(2**26)

    assert "takes writes again" in progress[-1]
    assert put(etcd, "etcd-0", "more", b"room")


def test_etcd_cannot_start_anew_on_a_volume_that_was_emptied_under_its_pod(chart_pod, pods, etcd, tmp_path):
    bootstrap(pods, etcd, ["etcd-0"])
    pods.kill("etcd-0", lose_volume=True)
    (tmp_path / "etcd-0").mkdir()
    _, flag = chart_pod["containers"][0]["command"]

    again = subprocess.run(
        [hosting_programs(print) / "etcd", flag.replace("/var/lib/etcd", str(tmp_path / "etcd-0"))],
        capture_output=True,
        text=True,
        timeout=60,
    )

    assert again.returncode != 0
    assert "config.json: no such file" in again.stderr


def test_an_empty_member_obeys_only_the_runner(pods, etcd, monkeypatch):
    pods.start("etcd-0")
    await_conditions(etcd, Condition.EMPTY)

    with HostedEtcd(pods.kubeconfig, "acme", new_secrets("v1.12")) as other_cluster:
        (member,) = other_cluster.members()
    assert (member.condition, "certificate verify failed" in member.problem) == (Condition.SILENT, True)

    monkeypatch.setattr(etcd_api, "RUNNER", "kube-apiserver")
    with (
        HostedEtcd(pods.kubeconfig, "acme", hosted_charts.cluster_secrets()) as api_server,
        pytest.raises(TemporaryError, match="only the runner gives orders"),
    ):
        api_server.bootstrap("etcd-0")
    assert etcd.members()[0].is_empty


def test_a_login_that_may_not_forward_ports_fails_at_once(pods):
    pods.start("etcd-0")
    kubeconfig = pods.kubeconfig.replace(loopback_etcd.TOKEN, "another")
    with (
        HostedEtcd(kubeconfig, "acme", hosted_charts.cluster_secrets()) as etcd,
        pytest.raises(TenantryError) as raised,
    ):
        etcd.members()
    assert not isinstance(raised.value, TemporaryError)
    assert "refused to forward port 2382 of Pod hosted-acme/etcd-0" in str(raised.value)
