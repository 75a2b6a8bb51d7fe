"""The rollout and its guard on a cluster whose every node is a worker."""

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.provider.talos import Software
from tests.support.fake_cluster.hosted import HostedStack
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.stack import Stack
from tests.support.fake_cluster.tenant import Tenant

OLD = Tenant.of(web=2).edit(kubernetes="1.33.4")
NEW = OLD.edit(kubernetes="1.34.3")


@pytest.fixture
def stack(tmp_path):
    return HostedStack(tmp_path)


def kubelets(stack):
    return {each.kubelet for each in stack.cluster.objects.nodes.values()}


@pytest.mark.parametrize("tenant", [Tenant.of(web=2), Tenant.on_a_cloud(web=2)], ids=["vms", "user data"])
def test_workers_join_are_replaced_and_leave_until_there_are_none(stack, tenant):
    fewer = tenant.retire("acme-web-1")
    for step in (tenant, fewer, fewer.edit_pool("web", count=0), fewer.edit_pool("web", count=1)):
        stack.up(step)
        assert_converged(stack)
        assert_second_run_changes_nothing(stack)
    assert stack.cluster.nodes_that_had("cordon") == ["acme-web-1", "acme-web-2", "acme-web-3"]


def test_a_cluster_without_workers_counts_as_bootstrapped_on_its_site(stack):
    stack.up(Tenant())

    assert stack.environment.site.is_marked_bootstrapped


@pytest.mark.parametrize("tenant", [Tenant.of(web=2), Tenant.on_a_cloud(web=2)], ids=["vms", "user data"])
@pytest.mark.parametrize("calls", range(1, 40, 3))
def test_a_create_that_is_killed_is_finished_by_the_next_run(stack, tenant, calls):
    stack.up_killed(tenant, lambda: stack.cluster.calls >= calls)

    stack.up(tenant)

    assert_converged(stack)


def test_a_dead_signer_is_named_when_a_new_worker_is_ready_but_silent(stack):
    stack.cluster.is_hosted_signer_down = True

    with pytest.raises(TenantryError, match=r"acme-web-1 is silent, .* signer runs, .* port 50001"):
        stack.up(OLD)


def test_a_dead_signer_fails_the_gate_once_a_worker_has_rebooted(stack):
    stack.up(OLD)
    stack.cluster.is_hosted_signer_down = True
    stack.cluster.machine("acme-web-2").restart()
    stack.cluster.pass_time(60)

    with pytest.raises(TenantryError, match=r"not ready.\n  - acme-web-2 .* signer runs"):
        stack.up(OLD)


def test_an_upgrade_changes_the_servers_and_then_one_worker_at_a_time(stack):
    stack.up(OLD)
    stack.cluster.forget_history()

    stack.up(NEW.edit(talos="1.13.2"))

    assert_converged(stack)
    assert stack.cluster.nodes_that_had("upgrade servers", "config") == ["hosted", "acme-web-1", "acme-web-2"]
    assert stack.cluster.most_unavailable == {"web": 1}
    assert stack.environment.backups.list_backups() == []


def test_an_upgrade_that_stopped_between_two_kubelets_is_reverted_kubelets_first(stack):
    stack.up(OLD)
    stack.up_killed(NEW, lambda: "1.34.3" in kubelets(stack))
    stack.cluster.forget_history()

    stack.up(OLD)

    assert_converged(stack)
    assert stack.cluster.nodes_that_had("upgrade servers", "config") == ["acme-web-1", "hosted"]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("version", "reason"), [("1.33.4", "cannot go down"), ("1.36.0", "skips a minor")])
def test_the_servers_hold_the_version_even_without_a_node(stack, workers, version, reason):
    for each in (OLD, NEW):
        stack.up(each.edit_pool("web", count=workers))

    with pytest.raises(TenantryError, match=reason):
        stack.up(stack.tenant.edit(kubernetes=version))


def test_servers_that_run_hold_their_networks_but_not_the_talos_of_workers_that_never_joined(stack):
    stack.up_killed(OLD.edit(talos="1.13.99"), lambda: stack.servers)

    with pytest.raises(TenantryError, match=r"podSubnet cannot change .* its control plane runs"):
        stack.up(OLD.edit(pod_subnet="10.1.0.0/16"))
    stack.up(OLD)


def test_a_restore_registers_the_workers_of_today(stack):
    stack.up(OLD)
    backup = stack.back_up()
    stack.up(OLD.retire("acme-web-1"))

    stack.up(restore_from=backup)

    assert_converged(stack)


@pytest.mark.parametrize(("before", "after"), [(Stack, HostedStack), (HostedStack, Stack)])
def test_the_state_alone_refuses_a_switch_between_hosted_and_machines(tmp_path, before, after):
    first, second = before(tmp_path), after(tmp_path)
    first.up(OLD.edit_pool("cp", count=int(before is Stack)))
    second.state = {Software: first.state[Software]}

    with pytest.raises(TenantryError, match=r"cannot change to .* in place.*tenantry restore"):
        second.up(OLD.edit_pool("cp", count=int(after is Stack)))
    assert second.cluster.events == []
