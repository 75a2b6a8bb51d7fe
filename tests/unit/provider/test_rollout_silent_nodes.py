"""Nodes that do not answer when they are to leave. Some are dead, and some are only booting."""

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.fake_cluster.machine import BOOT_SECONDS
from tests.support.fake_cluster.promises import assert_converged
from tests.support.fake_cluster.tenant import Tenant, static_address

# Longer than the rollout waits for a leaving node, and shorter than its timeout.
SLOW_BOOT_SECONDS = 90


def kill_after_first_config(stack, tenant, name, boot_seconds):
    stack.up_killed(tenant, when=lambda: name in stack.cluster.nodes_that_had("first config"))
    stack.cluster.machines[stack.specs[name].address].boot_seconds = boot_seconds


def reboot(machine, boot_seconds):
    machine.boot_seconds = boot_seconds
    machine.switch_on()


@pytest.mark.parametrize("boot_seconds", [BOOT_SECONDS, 16, 18, 20, 22, 40])
@pytest.mark.parametrize("pool", ["cp", "general"])
def test_a_vm_that_boots_with_its_first_config_never_joins_after_its_removal(
    stack, running, pool, boot_seconds
):
    tenant = running(Tenant.of(cp=1, general=1))
    kill_after_first_config(stack, tenant.edit_pool(pool, count=3), f"acme-{pool}-2", boot_seconds)
    machine = stack.cluster.machine(f"acme-{pool}-2")
    delete_machines = stack.delete_machines

    def delete_machines_later():
        stack.cluster.pass_time(60)
        assert not (machine.is_on and machine.config)
        delete_machines()

    stack.delete_machines = delete_machines_later
    stack.up(tenant)
    assert_converged(stack)


def test_a_vm_that_becomes_a_voter_while_it_is_being_stopped_is_started_again(stack, cluster, running):
    tenant = running(Tenant.of(cp=1))
    kill_after_first_config(stack, tenant.edit_pool("cp", count=3), "acme-cp-2", SLOW_BOOT_SECONDS)
    cluster.machine("acme-cp-2").stop_seconds = 180
    stack.up(tenant)
    actions = [action for action, name in cluster.events if name == "acme-cp-2"]
    assert actions[2:5] == ["stop", "start", "leave etcd"]
    assert_converged(stack)


def test_a_vm_that_becomes_a_member_while_it_is_being_stopped_is_expelled(stack, cluster, running):
    tenant = running(Tenant.of(cp=3))
    kill_after_first_config(stack, tenant.edit_pool("cp", count=5), "acme-cp-4", SLOW_BOOT_SECONDS)
    cluster.machine("acme-cp-4").stop_seconds = 180
    stack.up(tenant)
    assert cluster.nodes_that_had("stop", "expel") == ["acme-cp-4", "acme-cp-4"]
    assert_converged(stack)


@pytest.mark.parametrize("pool", ["cp", "metal"])
def test_a_static_machine_that_boots_with_its_first_config_is_reset(stack, cluster, running, pool):
    stack.add_static_machines(20, 21)
    tenant = running(Tenant.of(cp=1))
    kill_after_first_config(stack, tenant.edit_pool(pool, static=(20, 21)), f"acme-{pool}-20", BOOT_SECONDS)
    stack.up(tenant)
    assert f"acme-{pool}-20" in cluster.nodes_that_had("reset")
    assert_converged(stack)


def test_a_static_machine_that_moves_to_another_pool_while_it_boots_is_reset_first(stack, cluster, running):
    stack.add_static_machines(20)
    running(Tenant.of(cp=1).edit_pool("metal", static=(20,)))
    reboot(cluster.machine("acme-metal-20"), SLOW_BOOT_SECONDS)
    stack.up(Tenant.of(cp=1).edit_pool("rack", static=(20,)))
    assert cluster.nodes_that_had("reset", "first config") == ["acme-metal-20", "acme-rack-20"]
    assert_converged(stack)


@pytest.mark.parametrize("is_off", [False, True], ids=["rebooting", "off"])
def test_the_only_member_is_retired_once_it_is_back(stack, cluster, running, is_off):
    tenant = running(Tenant.of(cp=1))
    cluster.objects.config_maps.add("kept")
    reboot(cluster.machine("acme-cp-1"), SLOW_BOOT_SECONDS)
    cluster.machine("acme-cp-1").is_on = not is_off
    stack.up(tenant.retire("acme-cp-1"))
    assert cluster.objects.config_maps == {"kept"}
    assert_converged(stack)


def test_the_only_member_is_left_alone_if_it_never_comes_back(stack, cluster, running):
    tenant = running(Tenant.of(cp=1))
    cluster.machine("acme-cp-1").is_broken = True
    with pytest.raises(TenantryError, match="use `tenantry restore`"):
        stack.up(tenant.retire("acme-cp-1"))
    assert cluster.events == [("create machine", "acme-cp-2")]


def test_a_revert_starts_a_vm_that_was_stopped_for_its_silence(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1))
    reboot(cluster.machine("acme-general-1"), SLOW_BOOT_SECONDS)
    stack.up_killed(tenant.edit_pool("general", count=0), when=lambda: cluster.nodes_that_had("stop"))
    stack.up(tenant)
    assert cluster.nodes_that_had("stop", "start") == ["acme-general-1", "acme-general-1"]
    assert_converged(stack)


@pytest.mark.parametrize(("fault", "stop_seconds"), [("hung", 180), ("host down", 0), ("gone", 0)])
def test_dead_nodes_hold_up_their_removal_little_longer_than_they_take_to_stop(
    stack, cluster, running, fault, stop_seconds
):
    tenant = running(Tenant.of(cp=3, general=1))
    for machine in map(cluster.machine, ["acme-cp-3", "acme-general-1"]):
        machine.is_broken, machine.is_host_down = True, fault == "host down"
        machine.stop_seconds = stop_seconds
        if fault == "gone":
            cluster.lose_machine(machine)
    started = cluster.clock.monotonic()
    edited = tenant.edit_pool("cp", count=1).edit_pool("general", count=0)
    stack.up_killed(edited, when=lambda: "acme-cp-3" in cluster.nodes_that_had("delete Node"))
    assert cluster.clock.monotonic() - started <= 24 + 2 * stop_seconds
    stack.up()
    assert_converged(stack)


def test_a_static_machine_that_stays_silent_is_given_up_with_a_warning(stack, running):
    tenant = running(Tenant.of(cp=1))
    with pytest.raises(TenantryError, match="does not answer"):
        stack.up(tenant.edit_pool("metal", static=(20,)))
    stack.up(tenant)
    (warning,) = (line for line in stack.progress if line.startswith("warning: "))
    assert static_address(20) in warning and "was not reset" in warning
    assert_converged(stack)


def test_a_resumed_create_changes_no_member_while_a_leaving_one_reboots(stack, cluster):
    stack.up_killed(Tenant.of(cp=3), when=lambda: cluster.etcds and len(cluster.voters) == 3)
    reboot(cluster.machine("acme-cp-2"), BOOT_SECONDS)
    stack.up(Tenant.of(cp=1).edit_pool("cp", label="changed"))
    assert cluster.nodes_that_had("leave etcd") == ["acme-cp-2", "acme-cp-3"]
    assert_converged(stack)


@pytest.mark.parametrize("is_off", [False, True], ids=["rebooting", "off"])
def test_a_killed_create_is_not_bootstrapped_again_when_its_only_member_is_retired(stack, cluster, is_off):
    stack.up_killed(Tenant.of(cp=1), when=lambda: cluster.etcds)
    reboot(cluster.machine("acme-cp-1"), SLOW_BOOT_SECONDS)
    cluster.machine("acme-cp-1").is_on = not is_off
    stack.up(stack.tenant.retire("acme-cp-1"))
    assert cluster.nodes_that_had("bootstrap") == ["acme-cp-1"]
    assert_converged(stack)


def test_a_create_whose_only_member_never_booted_goes_on_once_that_is_retired(stack, cluster):
    stack.up_killed(Tenant.of(cp=1), when=lambda: cluster.machines)
    cluster.machine("acme-cp-1").is_broken = True
    stack.up(stack.tenant.retire("acme-cp-1"))
    assert_converged(stack)
