"""What is absent from a list or a record is not taken for deleted, or for something else."""

from dataclasses import replace

import pytest

from tenantry.clients.waiting import TemporaryError
from tests.support.simulation import SITES

NODES = {"controlPlane": {"count": 3}, "pools": {"general": {"count": 1}}}


@pytest.fixture
def replica(sim):
    sim.write_tenant("acme", id=1, **NODES)
    started = sim.start()
    assert sim.take_calls() == ["up acme"]
    return started


def test_a_node_on_a_dead_host_points_to_lost(sim, replica):
    sim.site.offline_hosts.add(host := sim.site.vm("acme-cp-2").host)
    sim.run(17 * 60)
    assert f"add `lost: [{host}]`" in replica.message("acme", "Healing")


@pytest.mark.parametrize("cause", ["its file is broken", "its file is gone", "it is retired"])
def test_a_vm_is_never_called_a_static_machine(sim, replica, cause):
    sim.settings["replaceAfter"] = "1m"
    sim.site.offline_hosts.add(sim.site.vm("acme-general-1").host)
    if cause == "it is retired":
        sim.site.retire("acme", "acme-general-1")
        sim.world.errors["acme"] = TemporaryError("The new node stays tainted.")
    elif cause == "its file is gone":
        del sim.tenants["acme"]
    else:
        sim.tenants["acme"]["id"] = "one"
    sim.push()
    sim.run(5 * 60)
    assert "acme-general-1 is not replaced" in replica.message("acme", "Healing")
    assert "static" not in replica.message("acme", "Healing")


def test_a_damaged_ledger_is_shown_as_that_and_starts_no_run(sim, replica):
    ledgers = sim.site.snapshot.ledgers
    sim.site.snapshot = replace(sim.site.snapshot, ledgers={})
    sim.site.damaged = {"acme": "Its comment is not a ledger."}
    sim.run(3 * 60)
    assert (replica.states(), replica.message("acme", "Synced")) == (
        {"acme": "Damaged"},
        "Its comment is not a ledger.",
    )
    sim.site.snapshot, sim.site.damaged = replace(sim.site.snapshot, ledgers=ledgers), {}
    sim.sweep()
    assert (replica.states(), sim.take_calls()) == ({"acme": "Ready"}, [])


def test_a_name_to_destroy_is_not_called_unknown_while_any_site_cannot_be_read(sim):
    sim.fleet["sites"]["dc2"] = SITES["dc2"]
    sim.world.sites["dc2"].error = "The site does not answer."
    sim.settings["destroy"] = ["globex"]
    replica = sim.start()
    sim.sweep()
    assert replica.states() == {"globex": "Pending"}
    sim.world.sites["dc2"].error = ""
    sim.run(2 * 61)
    assert (replica.states(), sim.take_calls()) == ({"globex": "NotFound"}, [])
