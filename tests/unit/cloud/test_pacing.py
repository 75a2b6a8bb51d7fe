"""How every cloud's client polls and retries."""

import pytest

from tenantry.clients import waiting
from tenantry.fleet.errors import TenantryError
from tenantry.sites.cloud.api.pacing import PacedClient
from tests.support.clock import SimulatedClock


class Client(PacedClient):
    title = "Cirrus"
    pauses = (1, 10, 60)

    def __init__(self):
        self.clock = SimulatedClock()


def is_busy(error):
    return str(error) == "busy"


def test_polls_grow_rarer_and_the_last_comes_after_the_deadline():
    client, moments = Client(), []
    with pytest.raises(TenantryError, match="Waited 2 minutes for the disk"):
        moments.extend(client.clock.monotonic() for _ in client.polls("the disk", 120))
    assert moments == [0, 1, 11, 71, 131]


@pytest.mark.parametrize(
    ("failures", "raised", "attempts"),
    [
        (["busy", "busy"], None, 3),
        (["busy", "busy", "busy"], "busy", 3),
        (["busy", "forbidden"], "forbidden", 2),
    ],
)
def test_a_step_gets_three_attempts_while_its_failure_may_pass(failures, raised, attempts):
    made = []

    def step():
        made.append(True)
        if len(made) <= len(failures):
            raise TenantryError(failures[len(made) - 1])
        return "done"

    if raised:
        with pytest.raises(TenantryError, match=raised):
            Client().retrying(step, is_busy)
    else:
        assert Client().retrying(step, is_busy) == "done"
    assert len(made) == attempts


def test_a_stopped_run_ends_a_wait_unless_it_is_finishing_a_step(monkeypatch):
    monkeypatch.setattr(waiting.cancelled, "is_set", lambda: True)
    client = Client()
    with pytest.raises(TenantryError, match="stopped while it waited for the disk"):
        client.pause(0, "the disk")
    with waiting.finishing():
        client.pause(0, "the disk")
    assert client.clock.monotonic() == 1
