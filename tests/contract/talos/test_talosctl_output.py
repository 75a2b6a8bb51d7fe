"""The client reads what the real talosctl prints about a simulated node."""

import pytest

from tenantry.clients.talos.node import ConfigChange, Installed
from tenantry.fleet.schema.values import Release
from tenantry.sandbox.talos import etcd, services
from tests.support.talos_machines import SCHEMATIC, when_it_answers

pytestmark = pytest.mark.engine


def test_a_join_that_gave_up_is_one_event(power_on, monkeypatch):
    monkeypatch.setattr(etcd, "_JOIN_SECONDS", 0)
    machine = power_on()
    machine.configure_first()
    when_it_answers(lambda: machine.node.etcd().state == "Failed")
    found = machine.node.services()
    assert found.keys() == {"apid", "etcd", "kubelet"}
    assert "failed to build initial etcd cluster" in found["etcd"].last_event
    assert found["etcd"].last_event.endswith("etcdserver: unhealthy cluster timeout")


def test_a_pull_that_gave_up_is_one_event(power_on, monkeypatch):
    monkeypatch.setattr(services, "_PULL_SECONDS", 0)
    machine = power_on(connects=lambda source, address, protocol, port: port != 443)
    machine.configure_first()
    found = machine.node.services()
    assert {name: each.healthy for name, each in found.items()} == {
        "apid": True,
        "etcd": False,
        "kubelet": False,
    }
    assert "occurred: failed to pull image: i/o timeout" in found["kubelet"].last_event


def test_the_installed_software_is_the_nodes_and_not_the_clients(power_on):
    machine = power_on()
    machine.simulated.talos = "v1.13.2"
    machine.configure_first()
    kubelet = "ghcr.io/siderolabs/kubelet:v1.34.3"
    assert machine.node.installed() == Installed(Release(1, 13, 2), SCHEMATIC, kubelet)


def test_a_config_that_quotes_talosctl_is_not_taken_for_its_verdict(power_on):
    machine = power_on()
    machine.configure_first()
    config = machine.config({"machine": {"env": {"note": "Applied configuration without a reboot"}}})
    assert machine.node.configure(config, dry_run=True) is ConfigChange.REBOOT
    assert machine.node.configure(machine.config(), dry_run=True) is ConfigChange.NONE
