"""A cluster's first rollout, on fake nodes."""

import re

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.provider.talos import Rollout
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.stack import TIMEOUT
from tests.support.fake_cluster.tenant import Pool, Tenant


def static_tenant(workers):
    return Tenant({"cp": Pool(static=(10,)), "metal": Pool(static=tuple(workers))})


@pytest.mark.parametrize("members", [1, 3, 5])
def test_a_new_cluster_is_bootstrapped_once_and_every_node_joins(stack, cluster, members):
    stack.up(Tenant.of(cp=members, general=2).edit_pool("gpu", count=1, taint="example.com/gpu"))
    assert cluster.nodes_that_had("bootstrap") == ["acme-cp-1"]
    assert sorted(cluster.nodes_that_had("first config")) == sorted(stack.specs)
    assert stack.state[Rollout].bootstrapped
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_the_site_is_told_of_the_bootstrap_before_it_happens(stack, cluster):
    stack.up_killed(Tenant.of(cp=1), when=lambda: stack.environment.site.is_marked_bootstrapped)
    assert cluster.etcds == []


def test_if_eight_of_twenty_never_come_up_one_failure_names_those_eight(stack, cluster):
    stack.add_static_machines(10, *range(20, 32))
    with pytest.raises(TenantryError) as failure:
        stack.up(static_tenant(range(20, 40)))
    heading, *lines = str(failure.value).splitlines()
    assert heading == f"These nodes did not come up within {TIMEOUT} s."
    assert [int(re.search(r"acme-metal-(\d+) does not answer", line)[1]) for line in lines] == [
        *range(32, 40)
    ]
    assert TIMEOUT <= cluster.clock.monotonic() <= TIMEOUT + 10


def test_after_a_failed_create_removed_machines_are_reset_and_the_rest_make_a_cluster(stack, cluster):
    stack.add_static_machines(10, *range(20, 25))
    with pytest.raises(TenantryError):
        stack.up(static_tenant(range(20, 28)))
    stack.up(static_tenant(range(20, 23)))
    assert cluster.nodes_that_had("reset") == ["acme-metal-23", "acme-metal-24"]
    assert_converged(stack)


def test_the_failure_also_names_a_node_that_took_its_config_but_never_registered(stack, cluster):
    def keep_kubelet_from_registering():
        cluster.machines["127.64.2.20"].has_registered = True

    stack.add_static_machines(10, 20)
    with stack.before_each_call(keep_kubelet_from_registering), pytest.raises(TenantryError) as failure:
        stack.up(static_tenant([20, 21]))
    assert "acme-metal-21 does not answer" in str(failure.value)
    assert "Node acme-metal-20 has its config, but has not registered" in str(failure.value)


def test_nothing_is_bootstrapped_while_a_member_that_may_hold_data_is_silent(stack, cluster):
    stack.add_static_machines(10, 11)
    with pytest.raises(TenantryError, match="every control-plane node must be up first"):
        stack.up(Tenant({"cp": Pool(static=(10, 11, 12))}))
    assert cluster.etcds == []


def test_a_run_that_was_killed_after_the_bootstrap_does_not_repeat_it(stack, cluster):
    stack.up_killed(Tenant.of(cp=3, general=1), when=lambda: cluster.etcds)
    stack.up()
    assert cluster.nodes_that_had("bootstrap") == ["acme-cp-1"]
    assert_converged(stack)


def test_an_empty_first_member_is_not_bootstrapped_while_another_holds_data(stack, cluster):
    stack.up_killed(Tenant.of(cp=3), when=lambda: cluster.etcds and len(cluster.voters) > 1)
    stack.delete_by_hand("acme-cp-1")
    with pytest.raises(TenantryError, match="etcd on acme-cp-1 is not healthy: Preparing"):
        stack.up()
    assert len(cluster.etcds) == 1


def test_members_that_gave_up_waiting_for_etcd_are_rebooted_and_then_bootstrapped(stack, cluster):
    stack.up_killed(Tenant.of(cp=3), when=lambda: len(cluster.nodes_that_had("first config")) == 3)
    cluster.pass_time(3600)
    stack.up()
    assert cluster.nodes_that_had("reboot", "bootstrap") == [*stack.specs, "acme-cp-1"]
    assert_converged(stack)


def test_a_machine_that_was_resized_before_its_first_config_starts_with_its_new_size(stack, cluster):
    tenant = Tenant.of(cp=1)
    stack.up_killed(tenant, when=lambda: cluster.machines)
    stack.up(tenant.edit_pool("cp", disk=40))
    assert [action for action, _ in cluster.events[1:4]] == ["stop", "start", "first config"]
    assert_converged(stack)


def test_a_machine_that_was_used_before_gets_the_talos_of_its_cluster(stack, cluster):
    stack.add_static_machines(10, 20)
    stack.add_static_machines(21, 22, software=("1.12.5", "vanilla"))
    stack.up(static_tenant([20, 21]))
    stack.up(static_tenant([20, 21, 22]))
    assert cluster.nodes_that_had("upgrade") == ["acme-metal-21", "acme-metal-22"]
    assert_converged(stack)
