"""A worker's role labels, which its kubelet may not set, on fake nodes."""

from tenantry.provider.talos import Rollout
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.tenant import Tenant

WORKER = {"node-role.kubernetes.io/worker": ""}
TENANT = Tenant.of(cp=1).edit_pool("general", count=1, role="worker")


def test_a_new_worker_gets_its_role_once_it_has_registered(stack, cluster, running):
    stack.up(running(TENANT).edit_pool("general", count=2))
    assert [cluster.objects.nodes[f"acme-general-{number}"].roles for number in (1, 2)] == [WORKER] * 2
    assert_second_run_changes_nothing(stack)


def test_a_role_is_changed_and_removed_without_touching_the_machine(stack, cluster, running):
    running(TENANT)
    for role in ("storage", ""):
        edited = TENANT.edit_pool("general", role=role)
        assert stack.preview(edited) == ["planned: its Node gets other role labels: acme-general-1"]
        stack.up(edited)
        assert_converged(stack)
    assert cluster.events == []


def test_a_role_that_was_removed_by_hand_is_drift(stack, cluster, running):
    running(TENANT)
    cluster.objects.nodes["acme-general-1"].roles.clear()
    stack.refresh()
    assert stack.state[Rollout].drifted == ["acme-general-1"]
    stack.up()
    assert cluster.objects.nodes["acme-general-1"].roles == WORKER


def test_a_restore_gives_the_nodes_the_roles_of_today(stack, cluster, running):
    running(TENANT.edit_pool("general", role="old"))
    backup = stack.back_up()
    stack.up(TENANT.edit_pool("general", count=2))
    stack.up(restore_from=backup, force=True)
    assert_converged(stack)
