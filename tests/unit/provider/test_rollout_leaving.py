"""Machines that the site still has and the tenant does not want, whatever the state knows of them."""

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.tenant import Tenant

WORKER = "acme-general-2"


def test_machines_that_an_older_state_has_never_heard_of_leave_like_any_other(stack, cluster, running):
    small = running(Tenant.of(cp=1))
    older_state = dict(stack.state)
    running(Tenant.of(cp=3, gpu=1))
    cluster.objects.run_pod("db", "acme-gpu-1", volume="data")
    stack.state = older_state
    assert stack.preview(small) == [
        "disruptive: drained, taken out of etcd, and deleted: acme-cp-2, acme-cp-3",
        "disruptive: drained, and deleted: acme-gpu-1",
    ]
    stack.up(small)
    assert cluster.nodes_that_had("leave etcd") == ["acme-cp-2", "acme-cp-3"]
    assert cluster.objects.attachments == {}
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_a_machine_that_the_state_knows_as_another_and_as_removed_is_removed(stack, cluster, running):
    large = running(Tenant.of(cp=1, general=2))
    small = running(large.edit_pool("general", count=1))
    older_state = dict(stack.state)
    running(large)
    stack.state = older_state
    cluster.is_cut_off = True
    assert stack.preview(small) == [f"disruptive: drained, and deleted: {WORKER}"]
    cluster.is_cut_off = False
    stack.up(small)
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_a_removed_machine_that_nothing_deletes_is_no_change(stack, running):
    tenant = running(Tenant.of(cp=3, general=2))
    stack.delete_machines = lambda: None
    stack.up(tenant.edit_pool("general", count=1).edit_pool("cp", count=1))
    state = dict(stack.state)
    assert_second_run_changes_nothing(stack)
    assert [each.model_dump() for each in stack.state.values()] == [
        each.model_dump() for each in state.values()
    ]


def test_a_node_that_registers_again_stops_the_deletes_and_the_next_run_removes_it(stack, cluster, running):
    def boot_before_the_gate():
        machine.is_broken = False
        machine.switch_on()
        cluster.pass_time(30)
        pass_gate()

    tenant, machine = running(Tenant.of(cp=1, general=2)), cluster.machine(WORKER)
    machine.is_broken = True
    pass_gate, stack.pass_gate = stack.pass_gate, boot_before_the_gate
    with pytest.raises(TenantryError, match=rf"(?s)tenantry recover acme.*{WORKER} is still a Node"):
        stack.up(tenant.edit_pool("general", count=1))
    assert cluster.nodes_that_had("delete machine") == []
    stack.pass_gate = pass_gate
    assert stack.preview() == [f"disruptive: drained, and deleted: {WORKER}"]
    stack.up()
    assert_converged(stack)


def test_the_gate_refuses_to_let_a_member_of_etcd_be_deleted(stack, cluster, running):
    running(Tenant.of(cp=3))
    del cluster.objects.nodes["acme-cp-3"], stack.specs["acme-cp-3"]
    cluster.machine("acme-cp-1").is_broken = True
    with pytest.raises(TenantryError, match="acme-cp-3 is still a member of etcd"):
        stack.pass_gate()


def test_the_gate_takes_no_silence_for_an_answer(stack, cluster, running):
    running(Tenant.of(cp=1, general=2))
    del stack.specs[WORKER]
    cluster.is_cut_off = True
    with pytest.raises(TenantryError, match="did not confirm"):
        stack.pass_gate()
