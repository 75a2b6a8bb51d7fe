"""What a preview says will wait for a window, and what a restore is given outside one."""

from datetime import UTC, datetime

import pytest

from tenantry.automation.engine.windows import RunningCluster, WindowClosedError, forecast
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.windows.in_force import InForce
from tenantry.sites import kind_of
from tests.support import fleets
from tests.support.windowed_runner import WindowedState

TOP = {"runner": {"windows": ["Tue 02:00-05:00 UTC"]}}
CLOSED, OPEN = datetime(2026, 1, 5, 12, tzinfo=UTC), datetime(2026, 1, 6, 3, tzinfo=UTC)


@pytest.fixture
def state(tmp_path, monkeypatch):
    acme, state = fleets.tenant(tmp_path / "before", top=TOP), WindowedState()
    monkeypatch.setattr(type(kind_of(acme.site)), "observe", lambda *_, to_write: fleets.EMPTY)
    state.ask_for(fleets.plan(acme).cluster)
    state.in_force, state.rolled_out = InForce.of(acme).encode(), state.asked
    return state


def forecast_of(state, acme, now=CLOSED, effects=()):
    return forecast(acme, RunningCluster(state.resources), fleets.plan(acme), effects, now)


def test_it_says_until_when_or_that_the_window_is_open(state, tmp_path):
    acme = fleets.tenant(tmp_path, top=TOP, talos="1.12.7")
    closed, opened = forecast_of(state, acme), forecast_of(state, acme, OPEN)
    assert closed.changes == opened.changes == ["talos: from 1.12.6 to 1.12.7"]
    assert closed.heading == "waits until Tue 2026-01-06 02:00 UTC"
    assert (opened.heading, opened.as_json()["until"]) == ("needs a window, and one is open now", None)


def test_nothing_waits_of_a_new_tenant_or_without_windows(state, tmp_path):
    assert forecast_of(WindowedState(), fleets.tenant(tmp_path, top=TOP, talos="1.12.7")) is None
    assert forecast_of(state, fleets.tenant(tmp_path, talos="1.12.7")) is None


def test_a_reboot_that_no_setting_shows_is_named_and_a_removal_is_not(state, tmp_path):
    acme, removal = fleets.tenant(tmp_path, top=TOP), Effect("drained, and deleted: acme-web-1", True)
    reboot = Effect("rebooted one at a time, for its config: acme-cp-1", True)
    assert forecast_of(state, acme, effects=[removal]) is None
    assert forecast_of(state, acme, effects=[removal, reboot]).changes == [reboot.text]


def test_after_an_unfinished_upgrade_even_its_revert_waits_but_a_restore_gets_the_files(state, tmp_path):
    upgraded, reverted = (
        fleets.tenant(tmp_path / "a", top=TOP, talos="1.12.7"),
        fleets.tenant(tmp_path, top=TOP),
    )
    assert str(RunningCluster(state.resources).hold_for_a_restore(upgraded).tenant.settings.talos) == "1.12.6"
    state.ask_for(fleets.plan(upgraded).cluster)
    state.in_force = InForce.of(upgraded).encode()
    assert forecast_of(state, reverted).changes[-1] == "everything, since an upgrade is unfinished"
    assert RunningCluster(state.resources).hold_for_a_restore(reverted) is None


def test_everything_waits_if_a_device_in_force_is_no_longer_granted(state, tmp_path):
    grant, gpu = {"tenants": {"acme": {"pci": ["a4000"]}}}, {"pci": ["a4000"], "machine": "q35"}
    state.in_force = InForce.of(fleets.tenant(tmp_path / "a", grant, TOP, pools={"gpu": gpu})).encode()
    (change,) = forecast_of(state, fleets.tenant(tmp_path, top=TOP, pools={"gpu": {}})).changes
    assert change.startswith("everything, since its site no longer allows the pools.gpu.pci")


@pytest.mark.parametrize("is_network_kept", [True, False])
def test_no_node_joins_a_network_that_is_no_longer_granted(state, tmp_path, is_network_kept):
    networks = {"networks": {"storage": {"cidr": "127.65.0.0/16", "vlanBase": 2000}}}
    site = networks | {"tenants": {"acme": {"networks": ["storage"]}}}
    before = fleets.tenant(tmp_path / "a", site, TOP, pools={"db": {"networks": ["storage"]}})
    state.in_force = InForce.of(before).encode()
    after = fleets.tenant(tmp_path, networks if is_network_kept else None, TOP, pools={"db": {"count": 5}})
    with pytest.raises(WindowClosedError, match=r"no longer allows the pools\.db\.networks"):
        RunningCluster(state.resources).hold(after)
