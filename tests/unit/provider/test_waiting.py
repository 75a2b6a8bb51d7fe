"""`wait_until`, on a simulated clock."""

import math
import threading

import pytest

from tenantry.clients import waiting
from tenantry.clients.waiting import TemporaryError, wait_until
from tenantry.fleet.errors import TenantryError
from tests.support.clock import SimulatedClock


@pytest.mark.parametrize("seconds", [1, 30, 600])
def test_a_wait_ends_soon_after_its_problems_do(seconds):
    clock = SimulatedClock()
    wait_until(lambda: ["down"] if clock.monotonic() < seconds else [], clock.time() + 900, "", clock=clock)
    assert seconds <= clock.monotonic() <= seconds + max(0.2, seconds / 40)


def test_at_its_deadline_a_wait_fails_with_what_it_last_saw():
    clock = SimulatedClock()

    def problems():
        raise TemporaryError("late" if clock.monotonic() >= 60 else "early")

    with pytest.raises(TenantryError, match=r"Not up\.\s+.*late"):
        wait_until(problems, clock.time() + 60, "Not up.", clock=clock)
    assert clock.monotonic() <= 62


def test_a_long_wait_says_once_what_it_waits_for():
    clock, said = SimulatedClock(), []
    with pytest.raises(TenantryError):
        wait_until(lambda: ["a is down: refused", "b is down"], clock.time() + 60, "", said.append, clock)
    assert said == ["waiting: a is down (and 1 more)"]


def test_stopping_the_run_ends_a_wait_at_once(monkeypatch):
    clock = SimulatedClock()
    monkeypatch.setattr(waiting, "cancelled", threading.Event())
    waiting.cancelled.set()
    with pytest.raises(TenantryError, match="The run was stopped while it waited"):
        wait_until(lambda: ["down"], clock.time() + 60, "", clock=clock)
    assert clock.monotonic() == 0


def polls_of(problems_at):
    """Returns the seconds at which a wait asks, given how many problems there are at each time."""
    clock, asked = SimulatedClock(), []
    began = clock.monotonic()

    def problems():
        asked.append(clock.monotonic() - began)
        return ["not ready"] * problems_at(asked[-1])

    wait_until(problems, math.inf, "", clock=clock)
    return asked


def test_a_long_wait_ends_soon_after_the_last_of_problems_that_go_one_after_another():
    for last in (103.1, 103.6, 104.1, 104.6):
        polls = polls_of(lambda now, last=last: (now < 100) + (now < last))
        assert last <= polls[-1] < last + 0.8


def test_problems_that_come_and_go_do_not_keep_a_wait_polling_fast():
    steady = polls_of(lambda now: now < 600)
    flapping = polls_of(lambda now: (now < 600) * (1 + int(now / 7) % 2))
    assert len(flapping) == len(steady) < 450
