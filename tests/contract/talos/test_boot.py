"""What the client sees of a simulated machine whose boot does not go as its config says."""

import pytest

from tenantry.fleet.health.boot import Boot
from tenantry.sandbox.talos import node
from tests.support.talos_machines import SCHEMATIC, when_it_answers

pytestmark = pytest.mark.engine


def upgraded_to_the_agent(machine):
    network = machine.simulated.network
    network.schematics.add("agent")
    network.extensions["agent"] = ["siderolabs/qemu-guest-agent"]
    machine.configure_first()
    machine.node.bootstrap()
    when_it_answers(lambda: machine.node.boot() == Boot())
    machine.node.upgrade("factory.example.com/nocloud-installer/agent:v1.12.6")
    when_it_answers(lambda: machine.node.installed().has_guest_agent and machine.node.etcd().healthy)
    return machine


def test_with_the_port_the_boot_ends(power_on):
    machine = upgraded_to_the_agent(power_on(has_agent_port=True))
    when_it_answers(lambda: machine.node.boot() == Boot())


def test_without_the_port_the_boot_names_the_agent_and_is_rolled_back(power_on, monkeypatch):
    machine = upgraded_to_the_agent(power_on())
    boot = machine.node.boot()
    assert [(each.name, each.lacks_agent_port) for each in boot.waiting] == [("ext-qemu-guest-agent", True)]
    assert "has not ended its boot" in boot.problem("cp")
    monkeypatch.setattr(node, "_LONGEST_BOOT_SECONDS", 0)
    when_it_answers(lambda: not (machine.simulated.disk / "fallback").exists())
    monkeypatch.undo()
    when_it_answers(lambda: machine.node.installed().schematic == SCHEMATIC)


def test_a_boot_with_a_denied_flag_has_no_static_pods(power_on):
    machine = power_on()
    machine.configure_first({"cluster": {"apiServer": {"extraArgs": {"etcd-servers": "a"}}}})
    assert machine.node.static_pods() == {}
