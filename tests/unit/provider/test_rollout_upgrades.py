"""Upgrades of Talos and Kubernetes, their reverts, and the edits that are refused, on fake nodes."""

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.tenant import Pool, Tenant

MEMBERS = ["acme-cp-1", "acme-cp-2", "acme-cp-3"]
WORKER = "acme-general-1"


@pytest.fixture
def tenant(running):
    return running(Tenant.of(cp=3, general=1))


def talos_versions(cluster):
    return [cluster.machine(name).software[0] for name in (*MEMBERS, WORKER)]


def test_talos_goes_first_then_the_api_servers_and_then_the_kubelets(stack, cluster, tenant):
    def require_no_kubelet_ahead():
        configs = [each.config for each in cluster.machines.values()]
        if any("1.35" in each["machine"]["kubelet"]["image"] for each in configs):
            assert all("1.35" in each["cluster"]["apiServer"]["image"] for each in configs[:3])

    with stack.before_each_call(require_no_kubelet_ahead):
        stack.up(tenant.edit(talos="1.13.2", kubernetes="1.35.1"))
    assert [each for each in cluster.events if "cordon" not in each[0]] == [
        ("snapshot", "etcd"),
        *(("upgrade", name) for name in (*MEMBERS, WORKER)),
        *(("config", name) for name in (*MEMBERS, *MEMBERS, WORKER)),
    ]
    assert cluster.nodes_that_had("cordon") == [*MEMBERS, WORKER]
    assert cluster.most_unavailable == {"cp": 1, "general": 1}
    assert cluster.objects.kube_proxy == "1.35.1"
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_other_extensions_are_an_upgrade(stack, cluster, tenant):
    stack.up(tenant.edit(schematic="iscsi"))
    assert cluster.nodes_that_had("upgrade") == [*MEMBERS, WORKER]
    assert_converged(stack)


def test_a_new_worker_joins_only_after_the_api_servers_are_upgraded(stack, cluster, tenant):
    stack.up(tenant.edit(kubernetes="1.35.1").edit_pool("general", count=2))
    assert cluster.nodes_that_had("config", "first config") == [*MEMBERS, *MEMBERS, "acme-general-2", WORKER]
    assert_converged(stack)


def test_the_control_plane_gets_its_size_before_talos_is_upgraded(stack, cluster, tenant):
    stack.up(tenant.edit(talos="1.13.2").edit_pool("cp", count=1))
    assert cluster.nodes_that_had("leave etcd", "upgrade") == ["acme-cp-2", "acme-cp-3", "acme-cp-1", WORKER]
    assert_converged(stack)


def test_an_upgrade_stops_at_the_first_node_that_does_not_come_back_and_can_be_reverted(
    stack, cluster, tenant
):
    def fail_the_second():
        if "upgrading acme-cp-2 to Talos 1.13.2" in stack.progress:
            cluster.machine("acme-cp-2").is_broken = True

    with stack.before_each_call(fail_the_second), pytest.raises(TenantryError, match="acme-cp-2 did not"):
        stack.up(tenant.edit(talos="1.13.2"))
    assert talos_versions(cluster) == ["1.13.2", "1.12.6", "1.12.6", "1.12.6"]
    cluster.machine("acme-cp-2").is_broken = False
    stack.up(tenant)
    assert [each.occasion for each in stack.environment.backups.list_backups()] == ["upgrade"]
    assert cluster.nodes_that_had("create machine", "delete machine") == []
    assert_converged(stack)


def test_a_talos_that_rolls_back_ends_the_run(stack, cluster, tenant):
    cluster.unbootable_talos.add("1.13.2")
    with pytest.raises(TenantryError, match="acme-cp-1 came back with the Talos that it had"):
        stack.up(tenant.edit(talos="1.13.2"))
    assert cluster.nodes_that_had("upgrade") == ["acme-cp-1"]
    stack.up(tenant)
    assert_converged(stack)


def test_an_api_server_that_does_not_start_ends_the_run(stack, cluster, tenant):
    cluster.unstartable_kubernetes.add("1.35.1")
    with pytest.raises(TenantryError, match="acme-cp-1 did not come back"):
        stack.up(tenant.edit(kubernetes="1.35.1"))
    assert cluster.nodes_that_had("config") == ["acme-cp-1"]


def test_a_resumed_upgrade_keeps_the_snapshot_from_before_it(stack, cluster, tenant):
    stack.up_killed(tenant.edit(talos="1.13.2"), when=lambda: len(cluster.nodes_that_had("upgrade")) == 2)
    stack.up()
    assert cluster.nodes_that_had("snapshot", "upgrade") == ["etcd", *MEMBERS, WORKER]
    stack.up(tenant.edit(talos="1.13.3"))
    assert len(stack.environment.backups.list_backups()) == 2


def test_a_revert_of_kubernetes_takes_the_kubelets_back_first(stack, cluster, running):
    tenant = running(Tenant.of(cp=3, general=2))
    stack.up_killed(tenant.edit(kubernetes="1.35.1"), when=lambda: WORKER in cluster.nodes_that_had("config"))
    cluster.pass_time(20)
    cluster.forget_history()
    stack.up(tenant)
    assert cluster.events == [("config", name) for name in (WORKER, *MEMBERS)]
    assert_converged(stack)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"talos": "1.13.2", "kubernetes": "1.36.0"}, "skips a minor; go to 1.35 first"),
        ({"talos": "1.12.5"}, "cannot go down from 1.12.6 to 1.12.5"),
        ({"pod_subnet": "10.200.0.0/16"}, "podSubnet cannot change from 10.244.0.0/16"),
    ],
)
def test_what_would_harm_the_cluster_is_refused_before_anything_is_touched(
    stack, cluster, tenant, edit, words
):
    state = dict(stack.state)
    with pytest.raises(TenantryError, match=words):
        stack.up(tenant.edit(**edit).edit_pool("general", count=2))
    assert (cluster.events, stack.state) == ([], state)


def test_a_finished_upgrade_is_not_undone_even_while_a_member_is_dead(stack, cluster, tenant):
    stack.up(tenant.edit(kubernetes="1.35.1"))
    cluster.machine("acme-cp-3").is_broken = True
    with pytest.raises(TenantryError, match=r"cannot go down from 1\.35\.1"):
        stack.up(tenant)


def test_any_version_may_be_set_while_no_node_has_a_config(stack, cluster):
    stack.add_static_machines(10)
    cluster.pass_time(20)
    tenant = Tenant({"cp": Pool(static=(10,))})
    stack.up_killed(tenant, when=lambda: stack.specs)
    stack.up(tenant.edit(talos="1.12.5", pod_subnet="10.200.0.0/16"))
    assert_converged(stack)


def test_machines_that_a_killed_run_made_from_the_old_talos_are_upgraded_once_they_join(
    stack, cluster, running
):
    grown = running(Tenant.of(cp=1)).edit_pool("cp", count=3).edit_pool("general", count=1)
    stack.up_killed(grown, when=lambda: len(cluster.machines) == 4)
    stack.up(grown.edit(talos="1.12.7"))
    assert cluster.nodes_that_had("upgrade") == [*MEMBERS, WORKER]
    assert_converged(stack)


@pytest.mark.parametrize("is_first_run", [True, False])
def test_a_failure_quotes_the_api_server_that_does_not_start(stack, cluster, is_first_run):
    cluster.unstartable_kubernetes = {"1.35.1"}
    if not is_first_run:
        stack.up(Tenant.of(cp=1))
    with pytest.raises(
        TenantryError, match="kube-apiserver on acme-cp-1 does not start: Error: unknown flag"
    ):
        stack.up(Tenant.of(cp=1).edit(kubernetes="1.35.1"))
