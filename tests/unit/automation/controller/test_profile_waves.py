"""A change of a profile, or of a shared file, is fleet-wide."""

import pytest

from tenantry.clients.waiting import TemporaryError

NAMES = ("acme", "globex", "initech")


def sysctl(value):
    return {"machine": {"sysctls": {"a": value}}}


@pytest.fixture
def replica(sim):
    sim.settings["waves"] = ["1", "100%"]
    sim.files |= {"profiles/p.yaml": {"patches": ["@all.yaml"]}, "files/shared/all.yaml": sysctl("1")}
    for number, name in enumerate(NAMES, 1):
        sim.files[f"files/{name}/own.yaml"] = sysctl("1")
        sim.write_tenant(name, id=number, extends="p", patches=["@own.yaml"])
    started = sim.start("other")
    sim.run(3)
    sim.take_calls()
    return started


@pytest.mark.parametrize(
    "edit", [{"profiles/p.yaml": {"ntp": ["127.0.0.123"]}}, {"files/shared/all.yaml": sysctl("2")}]
)
def test_it_stops_at_a_failed_wave_and_passes_over_other_tenants(sim, replica, edit):
    sim.world.errors["acme"] = TemporaryError("The site answered 502.")
    sim.files |= edit
    sim.push()
    sim.sweep()
    assert replica.states() == {"acme": "Failed", "globex": "Held", "initech": "Held", "other": "Ready"}
    assert set(sim.take_calls()) == {"up acme"}
    sim.world.errors.clear()
    sim.run(90)
    assert sorted(sim.take_calls()) == [f"up {name}" for name in NAMES]


def test_each_change_starts_again_with_the_first_wave(sim, replica):
    sim.files["files/shared/all.yaml"] = sysctl("2")
    sim.push()
    sim.files["profiles/p.yaml"] = {"ntp": ["127.0.0.123"]}
    sim.world.blocked |= set(NAMES)
    sim.push()
    assert [replica.states()[name] for name in NAMES] == ["Applying", "Waiting", "Waiting"]
    sim.world.blocked.clear()


def test_a_tenants_own_file_waits_for_no_wave(sim, replica):
    sim.world.blocked |= set(NAMES)
    sim.files |= {f"files/{name}/own.yaml": sysctl("2") for name in NAMES}
    sim.push()
    assert [replica.states()[name] for name in NAMES] == ["Applying"] * 3
    sim.world.blocked.clear()
