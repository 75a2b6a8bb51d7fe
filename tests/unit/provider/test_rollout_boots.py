"""A Node can be Ready on a machine whose boot never ends, and which therefore reboots. On fake nodes."""

import json

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.fake_cluster.machine import AGENT, VPN
from tests.support.fake_cluster.promises import assert_converged
from tests.support.fake_cluster.tenant import Tenant

VPN_CONFIG = json.dumps({"kind": "ExtensionServiceConfig", "name": VPN})


def steps_of(cluster, node):
    return [action for action, name in cluster.events if name == node and "cordon" not in action]


def test_a_vm_has_its_agent_port_for_as_long_as_it_has_the_agent(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1))
    stack.up(tenant.edit(schematic=AGENT))
    for name in stack.specs:
        assert steps_of(cluster, name) == ["stop", "start", "upgrade", "config"]
    assert_converged(stack)
    cluster.forget_history()
    stack.up(tenant)
    for name in stack.specs:
        assert steps_of(cluster, name) == ["upgrade", "config", "stop", "start"]
    assert_converged(stack)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_lone_member_is_upgraded_only_once_its_api_server_is_back(stack, cluster, running, is_killed):
    tenant = running(Tenant.of(cp=1)).edit(schematic=AGENT)
    cluster.machine("acme-cp-1").api_server_seconds = 120
    if is_killed:
        stack.up_killed(tenant, when=lambda: cluster.nodes_that_had("start"))
    stack.up(tenant)
    assert cluster.nodes_that_had("upgrade") == ["acme-cp-1"]
    assert_converged(stack)


def test_a_power_cycle_and_an_upgrade_each_get_the_whole_timeout(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=1))
    for machine in cluster.machines.values():
        machine.boot_seconds = 200
    stack.up(tenant.edit(schematic=AGENT))
    assert_converged(stack)


def test_a_vm_that_got_the_agent_before_its_port_is_given_the_port(stack, cluster, running):
    tenant = running(Tenant.of(cp=1))
    machine = cluster.machine("acme-cp-1")
    machine.installed = tenant.talos, AGENT
    machine.restart()
    cluster.pass_time(60)
    stack.up(tenant.edit(schematic=AGENT))
    assert_converged(stack)


@pytest.mark.parametrize(
    ("schematic", "stuck", "words"),
    [
        (AGENT, "acme-metal-20", "ext-qemu-guest-agent says .*virtio-ports.* out of `extensions`"),
        (VPN, "acme-cp-1", "ext-vpn says .* ExtensionServiceConfig named vpn"),
    ],
)
def test_an_upgrade_ends_at_a_boot_that_does_not_and_can_be_reverted(
    stack, cluster, running, schematic, stuck, words
):
    stack.add_static_machines(20, 21)
    tenant = running(Tenant.of(cp=1).edit_pool("metal", static=(20, 21)))
    with pytest.raises(TenantryError, match=f"Talos on {stuck} has not ended its boot.*{words}"):
        stack.up(tenant.edit(schematic=schematic))
    assert cluster.objects.nodes[stuck].is_ready
    assert cluster.nodes_that_had("upgrade")[-1] == stuck
    stack.up(tenant)
    assert_converged(stack)


def test_an_extension_and_its_config_can_come_in_one_edit(stack, cluster, running):
    tenant = running(Tenant.of(cp=1, general=4))
    # The others take so long that this one has rolled back by the time that it gets its config.
    cluster.machine("acme-general-1").longest_boot_seconds = 20
    stack.up(tenant.edit(schematic=VPN, patches=(VPN_CONFIG,)))
    assert cluster.nodes_that_had("upgrade").count("acme-general-1") == 2
    assert_converged(stack)


def test_no_run_succeeds_while_a_node_that_joined_has_not_ended_its_boot(stack, cluster, running):
    stack.add_static_machines(20)
    tenant = running(Tenant.of(cp=1).edit(schematic=AGENT))
    for _ in range(2):
        with pytest.raises(TenantryError, match="Talos on acme-metal-20 has not ended its boot"):
            stack.up(tenant.edit_pool("metal", static=(20,)))
    assert cluster.objects.nodes["acme-metal-20"].is_ready
