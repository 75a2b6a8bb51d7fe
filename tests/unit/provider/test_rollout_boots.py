"""A Node can be Ready on a machine whose boot never ends, and which therefore reboots. On fake nodes."""

import json

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.fake_cluster.machine import AGENT, VPN, version_in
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


def with_vpn(tenant, **fields):
    return tenant.edit(schematic=VPN, patches=(VPN_CONFIG,), **fields)


def watching_boots(stack):
    """Notes a node that is in service while it waits for an extension, and a kubelet that is too new."""
    cluster = stack.cluster

    def watch():
        machines = cluster.machines.values()
        oldest = min(version_in(m.config["cluster"]["apiServer"]) for m in machines if m.is_control_plane)
        for each in machines:
            is_waiting = any(name.startswith("ext-") for name in each.waiting_services)
            if is_waiting and not cluster.objects.nodes[each.hostname].is_cordoned:
                cluster.violations.append(f"{each.name} is in service before its boot has ended")
            if each.kubelet_version > oldest:
                cluster.violations.append(f"the kubelet of {each.name} is ahead of an API server")

    return stack.before_each_call(watch)


@pytest.mark.parametrize(
    "also",
    [{}, {"proxy": "a"}, {"talos": "1.13.0", "kubernetes": "1.35.0"}],
    ids=["alone", "reboot", "versions"],
)
def test_an_extension_and_its_config_reach_one_node_before_the_next(stack, cluster, running, also):
    tenant = running(Tenant.of(cp=3, general=2))
    with watching_boots(stack):
        stack.up(with_vpn(tenant, **also))
    assert cluster.nodes_that_had("upgrade") == sorted(stack.specs)
    assert cluster.most_unavailable["general"] == 1
    assert_converged(stack)


def test_a_blocked_drain_leaves_no_node_to_roll_back(stack, cluster, running):
    tenant = running(Tenant.of(cp=3, general=2))
    cluster.objects.run_pod("db", "acme-general-2", is_protected=True)
    with pytest.raises(TenantryError, match="acme-general-2 was not drained"):
        stack.up(with_vpn(tenant))
    assert all(each.has_ended_boot for each in cluster.machines.values())


@pytest.mark.parametrize("name", ["acme-cp-2", "acme-general-1"])
def test_a_node_that_a_killed_run_upgraded_gets_its_config_first(stack, cluster, running, name):
    tenant = with_vpn(running(Tenant.of(cp=3, general=2)))
    stack.up_killed(tenant, when=lambda: name in cluster.nodes_that_had("upgrade"))
    cluster.pass_time(60)
    cluster.forget_history()
    with watching_boots(stack):
        stack.up(tenant)
    assert cluster.events[:2] == [("config", name), ("uncordon", name)]
    assert_converged(stack)


def test_an_extension_that_came_with_a_kubernetes_that_does_not_start_can_be_reverted(
    stack, cluster, running
):
    tenant = running(Tenant.of(cp=3, general=1))
    cluster.unstartable_kubernetes.add("1.35.0")
    with pytest.raises(TenantryError, match="unknown flag"):
        stack.up(with_vpn(tenant, kubernetes="1.35.0"))
    assert cluster.nodes_that_had("upgrade") == ["acme-cp-1"]
    stack.up(tenant)
    assert_converged(stack)


def test_no_run_succeeds_while_a_node_that_joined_has_not_ended_its_boot(stack, cluster, running):
    stack.add_static_machines(20)
    tenant = running(Tenant.of(cp=1).edit(schematic=AGENT))
    for _ in range(2):
        with pytest.raises(TenantryError, match="Talos on acme-metal-20 has not ended its boot"):
            stack.up(tenant.edit_pool("metal", static=(20,)))
    assert cluster.objects.nodes["acme-metal-20"].is_ready
