"""Nodes whose host is down or cut off: they are replaced, fenced, and removed once it is back."""

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.fake_cluster.promises import assert_converged, assert_second_run_changes_nothing
from tests.support.fake_cluster.tenant import Tenant

MEMBER, WORKER = LOST = "acme-cp-3", "acme-general-1"


@pytest.fixture
def tenant(running, cluster):
    tenant = running(Tenant.of(cp=3, general=1))
    cluster.objects.run_pod("db", WORKER, volume="data", is_protected=True)
    return tenant


def actions_on(cluster, name):
    return [action for action, node in cluster.events if node == name]


@pytest.mark.parametrize("is_only_cut_off", [False, True])
def test_the_nodes_of_a_lost_host_are_replaced_with_no_wait_for_them(stack, cluster, tenant, is_only_cut_off):
    stack.lose_host_of(*LOST, is_only_cut_off=is_only_cut_off)
    removal = "fenced, its Node and pods deleted, and its volumes detached by force"
    assert [line for line in stack.preview(tenant.retire(*LOST)) if "disruptive" in line] == [
        f"disruptive: out of reach, so taken out of etcd, {removal}: {MEMBER}",
        f"disruptive: out of reach, so {removal}: {WORKER}",
    ]
    stack.up(tenant.retire(*LOST))
    assert cluster.nodes_that_had("expel", "first config")[:2] == [MEMBER, "acme-cp-4"]
    assert actions_on(cluster, MEMBER) == ["expel", "fence", "cordon", "delete Node"]
    assert cluster.objects.pods == cluster.objects.attachments == {}
    assert not [
        line for line in stack.progress if line.startswith(("waiting", "stopping")) and line.endswith(LOST)
    ]
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_a_host_that_returns_gets_no_node_back_and_its_machines_are_then_deleted(stack, cluster, tenant):
    stack.lose_host_of(*LOST)
    stack.up(tenant.retire(*LOST))
    stack.bring_host_back(*LOST)
    cluster.pass_time(120)
    assert_converged(stack)
    stack.out_of_reach.clear()
    stack.up()
    assert sorted(cluster.nodes_that_had("delete machine")) == sorted(LOST)
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


def test_a_lost_member_stays_in_an_etcd_that_has_no_quorum(stack, cluster, tenant):
    stack.lose_host_of("acme-cp-2", MEMBER)
    with pytest.raises(TenantryError, match="use `tenantry restore`"):
        stack.up(tenant.retire("acme-cp-2", MEMBER))
    assert {action for action, _ in cluster.events} == {"create machine"}


@pytest.mark.parametrize("ending", ["confirmed off", "back", "gone"])
def test_a_volume_stays_with_a_node_that_may_still_write_to_it(stack, cluster, tenant, ending):
    stack.lose_host_of(*LOST, holds_volumes=True)
    assert (
        f"disruptive: out of reach, so fenced, and its Node and pods deleted unless a volume is attached: "
        f"{WORKER}"
    ) in stack.preview(tenant.retire(*LOST))
    stack.up(tenant.retire(*LOST))
    (warning,) = (line for line in stack.progress if line.startswith("warning: "))
    assert WORKER in warning and "data" in warning
    assert cluster.objects.nodes[WORKER].is_cordoned and MEMBER not in cluster.objects.nodes
    assert (list(cluster.objects.pods), list(cluster.objects.attachments)) == (["db"], ["data"])
    assert_second_run_changes_nothing(stack)

    if ending == "confirmed off":
        stack.out_of_reach = dict.fromkeys(LOST, False)
    else:
        stack.bring_host_back(*LOST)
        stack.out_of_reach.clear()
    for name in LOST if ending == "gone" else ():
        cluster.lose_machine(cluster.machine(name))
    stack.up()
    assert cluster.objects.pods == {}
    # The CSI driver can detach from a machine that is back.
    assert ending == "back" or cluster.objects.attachments == {}
    assert_converged(stack)
    assert_second_run_changes_nothing(stack)


@pytest.mark.parametrize("is_only_cut_off", [False, True])
@pytest.mark.parametrize("name", LOST)
def test_a_fenced_node_that_is_wanted_again_comes_back(stack, cluster, tenant, name, is_only_cut_off):
    stack.lose_host_of(name, is_only_cut_off=is_only_cut_off)
    stack.up(tenant.retire(name))
    stack.bring_host_back(name)
    stack.out_of_reach.clear()
    announced = [line for line in stack.preview(tenant) if "is rebooted first" in line and name in line]
    stack.up(tenant)
    assert announced or name != WORKER
    assert name not in cluster.nodes_that_had("create machine", "delete machine")
    assert_converged(stack)


def test_a_static_machine_that_was_silent_at_its_removal_cannot_register_again(stack, cluster, running):
    stack.add_static_machines(20)
    tenant = running(Tenant.of(cp=1).edit_pool("metal", static=(20,)))
    machine = cluster.machine("acme-metal-20")
    machine.switch_off()
    stack.up(Tenant.of(cp=1))
    machine.switch_on()
    cluster.pass_time(60)
    assert list(cluster.objects.nodes) == ["acme-cp-1"]
    stack.up(tenant)
    assert_converged(stack)


def test_a_fenced_member_that_kept_its_node_for_a_volume_comes_back(stack, cluster, tenant):
    name = "acme-cp-2"
    cluster.objects.run_pod("db", name, volume="db")
    stack.lose_host_of(name, holds_volumes=True)
    stack.up(tenant.retire(name))
    stack.bring_host_back(name)
    stack.out_of_reach.clear()
    stack.up(tenant)
    assert_converged(stack)


def test_fenced_workers_that_boot_slowly_are_rebooted_together(stack, cluster, running):
    slots = (20, 21, 22)
    stack.add_static_machines(*slots)
    tenant = running(Tenant.of(cp=1).edit_pool("metal", static=slots))
    names = [f"acme-metal-{slot}" for slot in slots]
    machines = list(map(cluster.machine, names))
    for machine in machines:
        machine.is_broken, machine.boot_seconds = True, 200
    stack.up(Tenant.of(cp=1))
    for machine in machines:
        machine.is_broken = False
    stack.up(tenant)
    assert cluster.nodes_that_had("reboot") == names
    assert_converged(stack)


def test_a_restore_lifts_the_fence_of_a_name_that_is_wanted_by_then(stack, cluster, tenant):
    stack.lose_host_of(WORKER)
    stack.up(tenant.retire(WORKER))
    backup = stack.back_up()
    stack.bring_host_back(WORKER)
    stack.out_of_reach.clear()
    stack.up(tenant)
    stack.up(restore_from=backup, force=True)
    assert cluster.nodes_that_had("recover")
    assert_converged(stack)


def test_a_member_that_was_expelled_when_its_removal_was_killed_and_reverted_joins_afresh(
    stack, cluster, tenant
):
    cluster.machine(MEMBER).is_broken = True
    stack.up_killed(tenant.retire(MEMBER), when=lambda: cluster.nodes_that_had("expel"))
    cluster.machine(MEMBER).is_broken = False
    assert any("is wiped first" in line and MEMBER in line for line in stack.preview(tenant))
    stack.up(tenant)
    assert cluster.nodes_that_had("wipe") == [MEMBER]
    assert_converged(stack)


def test_a_refresh_passes_over_a_node_that_answers_while_its_host_does_not(stack, tenant):
    stack.lose_host_of(WORKER, is_only_cut_off=True)
    stack.up(tenant.retire(WORKER), refresh=True)
    assert_converged(stack)


@pytest.mark.parametrize("boot_seconds", [20, 400], ids=["in the run", "after it"])
def test_a_cut_off_machine_that_joins_etcd_late_is_expelled(stack, cluster, tenant, boot_seconds):
    late = "acme-cp-4"
    stack.up_killed(tenant.edit_pool("cp", count=5), when=lambda: cluster.nodes_that_had("first config"))
    cluster.machine(late).boot_seconds = boot_seconds
    stack.lose_host_of(late, is_only_cut_off=True)
    stack.up(stack.tenant.retire(late))
    if not cluster.nodes_that_had("expel"):
        assert boot_seconds == 400
        cluster.pass_time(boot_seconds)
        stack.up()
    assert cluster.nodes_that_had("expel") == [late]
    assert_converged(stack)


def test_a_restore_fences_a_lost_node_again_and_leaves_it_its_volume(stack, cluster, tenant):
    backup = stack.back_up()
    stack.lose_host_of(*LOST, holds_volumes=True)
    stack.up(tenant.retire(*LOST))
    stack.up(restore_from=backup, force=True)
    assert cluster.objects.fenced == {*LOST}
    assert list(cluster.objects.pods) == ["db"]
    assert_converged(stack)
