"""A rollout outside its tenant's windows reboots no node, on fake nodes."""

from tenantry.provider.talos import Rollout
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.tenant import Tenant

PROXY = "http://proxy.example.com"


def test_a_config_that_takes_a_reboot_waits_while_a_new_node_joins(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1))
    for _ in range(2):
        stack.up(tenant.edit(proxy=PROXY, notes="new").edit_pool("general", count=2), defers_reboots=True)
        assert stack.state[Rollout].deferred == ["acme-cp-1", "acme-general-1"]
        assert {name for _, name in cluster.events} == {"acme-general-2"}
    (effect,) = stack.state[Rollout].forecast({})
    assert effect.disrupts and effect.text.endswith("acme-cp-1, acme-general-1")

    stack.up()
    assert stack.state[Rollout].deferred == []
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_a_change_without_a_reboot_goes_on_beside_one_that_waits(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1, db=1))
    stack.up(tenant.edit_pool("db", cpu=4).edit_pool("general", label="new"), defers_reboots=True)
    assert cluster.events == [("config", "acme-general-1")]


def test_of_a_resize_that_was_killed_only_the_node_in_hand_is_finished(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=3))
    stack.up_killed(tenant.edit_pool("general", cpu=4), when=lambda: cluster.nodes_that_had("cordon"))
    stack.up(defers_reboots=True)
    assert cluster.nodes_that_had("stop") == cluster.nodes_that_had("uncordon") == ["acme-general-1"]
    assert stack.state[Rollout].deferred == ["acme-general-2", "acme-general-3"]
    stack.up()
    assert_converged(stack)


def test_a_static_machine_with_another_talos_is_not_corrected_outside_a_window(stack, cluster, running):
    stack.add_static_machines(20)
    tenant = running(Tenant.of(cp=1).edit_pool("metal", static=(20,)))
    machine = cluster.machine("acme-metal-20")
    machine.software = machine.installed = ("1.12.7", tenant.schematic)
    stack.up(tenant.edit_pool("metal", label="new"), defers_reboots=True)
    assert (stack.state[Rollout].deferred, cluster.events) == (["acme-metal-20"], [])
    stack.up()
    assert_converged(stack)
