"""The order of changes to a control plane, against scripted nodes."""

from types import SimpleNamespace

import pytest

from tenantry.clients import waiting
from tenantry.clients.talos.node import Change, Member, Service, Stage
from tenantry.fleet.errors import TenantryError
from tenantry.provider.rollout.control_plane import ControlPlane
from tenantry.provider.rollout.node_operations import Reconfiguration
from tenantry.provider.rollout.power import Power
from tenantry.provider.rollout.steps import Steps


class Node:
    """After a config, it is unhealthy for its next few answers."""

    def __init__(self, name, cluster):
        self.name, self.node, self.config, self.cluster = name, self, "", cluster
        self.state, self.down_for, self.downtime, self.boots = "Running", 0, 3, 0
        self.power = Power("acme", {})
        self.spec, self.last_event = SimpleNamespace(address=name), ""

    def has_healthy_etcd(self):
        return self.etcd().healthy

    def reboot(self):
        self.state = "Preparing"

    def stage(self):
        return Stage.CONFIGURED

    def etcd(self):
        self.down_for = max(0, self.down_for - 1)
        return Service(self.state, self.state == "Running" and not self.down_for, self.last_event)

    def members(self):
        return [Member(each.name, {each.name}, False) for each in self.cluster.nodes]

    def pending_change(self):
        return Change.NONE if self.boots else Change.REBOOT

    def boot_id(self):
        return self.boots

    def configure(self, _):
        self.cluster.log.append((self.name, [each.name for each in self.cluster.nodes if each.down_for]))
        self.down_for, self.boots = self.downtime, self.boots + 1
        return Change.REBOOT

    def bootstrap(self):
        self.cluster.log.append(self.name)


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(waiting, "_FIRST_PAUSE", 0)
    cluster = SimpleNamespace(log=[])
    kubernetes = SimpleNamespace(
        await_return=lambda *_, **__: None,
        put_in_service=lambda _: None,
        serves=lambda _: True,
        has_somewhere_to_drain_to=lambda: False,
    )
    cluster.nodes = [Node(name, cluster) for name in "abc"]
    cluster.within = lambda seconds, nodes=cluster.nodes: ControlPlane(
        Steps(seconds, lambda _: None), nodes, kubernetes
    )

    def converge(seconds, due):
        control_plane = cluster.within(seconds)
        control_plane.treat(control_plane.join(due), Reconfiguration(Steps(seconds, lambda _: None)))

    cluster.converge = converge
    return cluster


def test_a_node_is_changed_only_while_no_other_is_down(cluster):
    cluster.converge(60, cluster.nodes)
    assert cluster.log == [("a", []), ("b", []), ("c", [])]


def test_the_first_node_that_does_not_come_back_ends_the_run(cluster):
    cluster.nodes[0].downtime = 10**9
    with pytest.raises(TenantryError, match="after a was changed"):
        cluster.converge(0, cluster.nodes)
    assert cluster.log == [("a", [])]


def test_nothing_is_changed_while_another_member_is_unhealthy(cluster):
    cluster.nodes[2].state = "Failed"
    with pytest.raises(TenantryError, match="etcd on c is not healthy"):
        cluster.converge(0, cluster.nodes[:1])
    assert cluster.log == []


@pytest.mark.parametrize(("third", "bootstrapped"), [("Preparing", ["a"]), ("Running", []), ("Waiting", [])])
def test_bootstrap_is_sent_once_and_only_if_no_node_can_hold_data(cluster, third, bootstrapped):
    for node, state in zip(cluster.nodes, ["Preparing", "Preparing", third], strict=True):
        node.state = state
    control_plane = cluster.within(0)
    control_plane.bootstrap_once()
    control_plane.bootstrap_once()
    assert cluster.log == bootstrapped


def test_the_one_member_that_is_unhealthy_may_be_changed_and_goes_first(cluster):
    cluster.nodes[2].down_for = 10**9
    cluster.converge(60, cluster.nodes)
    assert cluster.log == [("c", ["c"]), ("a", []), ("b", [])]


def test_a_node_that_gave_up_waiting_for_etcd_is_rebooted_and_then_bootstrapped(cluster):
    for node in cluster.nodes:
        node.state, node.last_event = "Failed", "failed to build initial etcd cluster: timeout"
    control_plane = cluster.within(0)
    control_plane.bootstrap_once()
    assert cluster.log == []
    control_plane.bootstrap_once()
    assert cluster.log == ["a"]


def test_an_empty_cluster_never_takes_the_place_of_a_lost_one(cluster):
    for node in cluster.nodes:
        node.stage = lambda: Stage.MAINTENANCE
    with pytest.raises(TenantryError, match="will not start an empty cluster"):
        cluster.converge(0, cluster.nodes)


def test_a_dead_member_that_leaves_goes_before_anything_else_and_a_live_one_still_counts(cluster):
    kept, dead, live = cluster.nodes
    dead.state, kept.remove_member = "Failed", lambda member: cluster.log.append(f"expel {member.id}")
    control_plane = cluster.within(0, [kept])
    control_plane.expel_the_dead([dead, live])
    live.state = "Failed"
    with pytest.raises(TenantryError, match="etcd on c is not healthy"):
        control_plane.treat([kept], Reconfiguration(Steps(0, lambda _: None)))
    assert cluster.log == ["expel b"]


def test_a_restore_wipes_no_member_unless_all_answer(cluster):
    def silence():
        raise waiting.TemporaryError("no answer")

    for node in cluster.nodes:
        node.wipe_data = lambda: cluster.log.append("wiped")
    cluster.nodes[2].stage = silence
    with pytest.raises(TenantryError, match="Nothing was wiped"):
        cluster.within(0).wipe()
    assert cluster.log == []
