"""The client pages, waits for actions, locks and the rate limit, and shows no secret in an error."""

import re
import socket
import sys
import threading
import time
from datetime import UTC, datetime

import pytest

from tenantry.clients import waiting
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.sites.hetzner.api.client import SWEEP_RESERVE, Hetzner
from tenantry.sites.hetzner.api.errors import TRANSIENT, HetznerError

SERVER = {"name": "one", "server_type": "cx23", "image": "ubuntu-24.04", "location": "fsn1"}


@pytest.fixture
def project(hetzner, clock):
    return hetzner.project("acme")


@pytest.fixture
def api(hetzner, project):
    return Hetzner(hetzner.endpoint, project.token, "acme")


def is_transient(error):
    return any(re.search(each, str(error)) for each in TRANSIENT)


def test_a_list_has_every_page(hetzner, api):
    names = [f"ip-{number}" for number in range(101)]
    for name in names:
        hetzner.add_primary_ip("acme", name)
    with hetzner.recording() as made:
        assert [row["name"] for row in api.list("primary_ips")] == names
    assert len(made) == 3


def test_a_change_returns_once_all_its_actions_have_ended(hetzner, api):
    api.post("/servers", SERVER)
    assert hetzner.listed("acme", "servers")["one"]["status"] == "running"


def test_a_failed_action_is_an_error_with_a_remedy(hetzner, api):
    with (
        hetzner.fault(task="create_server", message="resource_unavailable"),
        pytest.raises(
            HetznerError, match=r"create_server.*resource_unavailable.*another serverType"
        ) as raised,
    ):
        api.post("/servers", SERVER)
    assert not is_transient(raised.value)


def test_an_action_that_never_ends_is_given_up(hetzner, api, clock, monkeypatch):
    monkeypatch.setattr(hetzner, "settle", lambda: clock.advance(300))
    with (
        hetzner.fault(task="create_server", effect="delay", delay=3600),
        pytest.raises(TenantryError, match=r"30 minutes for Hetzner to end action \d+ \(create_server\)"),
    ):
        api.post("/servers", SERVER)


def test_fifty_servers_that_take_five_minutes_each_use_under_half_of_an_hours_requests(
    hetzner, api, clock, monkeypatch
):
    settle = hetzner.settle
    monkeypatch.setattr(hetzner, "settle", lambda: clock.monotonic() >= 300 and settle())
    with hetzner.fault(task="create_server", effect="delay", delay=3600), hetzner.recording() as made:
        api.post("/servers", SERVER)
    assert 50 * len(made) < 1800


def test_a_locked_server_is_waited_for(hetzner, api):
    server = hetzner.add_server("acme", "one")
    hetzner.cloud.actions.seconds = 3600
    hetzner.hcloud("acme").request("POST", f"/servers/{server['id']}/actions/poweroff")
    with hetzner.recording() as made:
        api.post(f"/servers/{server['id']}/actions/poweron")
    assert made[0]["error"][0] == "locked"
    assert hetzner.listed("acme", "servers")["one"]["status"] == "running"


def test_a_lock_that_stays_is_a_transient_error(hetzner, api):
    with hetzner.fault(request="POST", message="locked"), pytest.raises(waiting.TemporaryError) as raised:
        api.post("/servers", SERVER)
    assert is_transient(raised.value)


def test_a_stopped_run_ends_a_wait(hetzner, api, monkeypatch):
    monkeypatch.setattr(waiting, "cancelled", threading.Event())
    waiting.cancelled.set()
    with pytest.raises(TenantryError, match="The run was stopped while it waited for Hetzner to end action"):
        api.post("/servers", SERVER)


def test_a_short_rate_limit_is_waited_for(hetzner, project, api, monkeypatch):
    project.requests_left = 0
    monkeypatch.setattr(hetzner, "settle", lambda: setattr(project, "requests_left", 5))
    with hetzner.recording() as made:
        assert api.list("servers") == []
    assert [each["status"] for each in made] == [429, 200]


def test_a_long_rate_limit_fails_at_once_with_the_time(hetzner, project, api):
    project.limits.requests_per_hour = 10
    project.requests_left = 0
    project.refilled_at = int(time.time()) + 3599
    with hetzner.recording() as made, pytest.raises(HetznerError) as raised:
        api.list("servers")
    assert f"all 10 again at {datetime.fromtimestamp(project.refilled_at, UTC):%H:%M} UTC" in str(
        raised.value
    )
    assert (raised.value.code, len(made), is_transient(raised.value)) == ("rate-limited", 1, False)


def test_a_rate_limit_that_another_program_keeps_at_nothing_is_given_up(hetzner, api, clock):
    with hetzner.fault(request="GET", message="rate_limit_exceeded"), pytest.raises(HetznerError) as raised:
        api.list("servers")
    assert raised.value.code == "rate-limited"
    assert 100 < clock.monotonic() <= 120


def test_a_sweep_leaves_a_reserve_that_a_run_may_use(hetzner, project, api):
    project.requests_left = SWEEP_RESERVE - 100
    sweep = Hetzner(hetzner.endpoint, project.token, "acme", reserve=SWEEP_RESERVE)
    sweep.list("servers")
    with hetzner.recording() as made, pytest.raises(HetznerError, match="kept for runs"):
        sweep.list("servers")
    assert made == []
    assert api.list("servers") == api.list("servers") == []


def test_a_sweep_never_waits_for_the_rate_limit(hetzner, project, clock):
    with hetzner.fault(request="GET", message="rate_limit_exceeded"), pytest.raises(HetznerError):
        Hetzner(hetzner.endpoint, project.token, "acme", reserve=SWEEP_RESERVE).list("servers")
    assert clock.monotonic() == 0


def test_a_read_is_repeated_after_a_server_error(hetzner, api):
    with hetzner.fault(request="GET", message="server_error", times=2):
        assert api.list("servers") == []


def test_only_hetzners_own_word_proves_that_something_is_gone(hetzner, api):
    assert api.by_id("servers", 1) is None
    with hetzner.fault(request="GET", message="server_error"), pytest.raises(HetznerError):
        api.by_id("servers", 1)


def test_a_read_only_token_is_known_without_a_change(hetzner, project, api):
    with hetzner.no_writes():
        assert not api.is_read_only()
        assert Hetzner(hetzner.endpoint, project.read_only_token, "acme").is_read_only()


@pytest.mark.parametrize(("answer", "is_read_only"), [("invalid_input", False), ("forbidden", True)])
def test_the_other_refusals_of_an_empty_update_tell_the_token_too(hetzner, api, answer, is_read_only):
    with hetzner.fault(request="PUT", message=answer):
        assert api.is_read_only() == is_read_only


def test_a_wrong_token_is_named_but_not_shown(hetzner, clock):
    with pytest.raises(HetznerError, match=r"project of acme.*Make a new Read & Write token") as raised:
        Hetzner(hetzner.endpoint, "x" * 64, "acme").list("servers")
    assert raised.value.code == "login-refused"
    assert "xxxx" not in str(raised.value)
    hetzner.forget_requests()


@pytest.mark.parametrize("token", ["abc def", "abc\ndef", "abc\u201cdef"])
def test_a_token_that_was_pasted_badly_is_refused_unseen(hetzner, token):
    with pytest.raises(InputError, match="Copy it again") as raised:
        Hetzner(hetzner.endpoint, token, "acme")
    assert "abc" not in str(raised.value)


def test_an_answer_that_quotes_a_secret_is_shown_without_it(hetzner, project, api):
    with (
        hetzner.fault(request="POST", status=400, message=f"bad {project.token} and key: s3cret"),
        pytest.raises(HetznerError, match=r"bad \[token\] and \[user data\]") as raised,
    ):
        api.post("/servers", SERVER | {"user_data": "key: s3cret"})
    assert raised.value.__suppress_context__


def test_a_passed_limit_is_named(project, api):
    project.limits.servers = 0
    with pytest.raises(HetznerError, match=r"limit server_limit.*projectLimits"):
        api.post("/servers", SERVER)


def test_a_login_in_netrc_does_not_replace_the_token(hetzner, api, tmp_path):
    (tmp_path / "netrc").write_text("default login someone password something\n")
    hetzner.setenv(NETRC=str(tmp_path / "netrc"))
    assert api.list("servers") == []


def test_an_endpoint_that_is_down_is_named(hetzner, clock):
    with socket.socket() as unused:
        unused.bind((hetzner.address(0, 1), 0))
        endpoint = "http://{}:{}/v1".format(*unused.getsockname())
        with pytest.raises(waiting.TemporaryError, match=f"{endpoint} cannot be reached") as raised:
            Hetzner(endpoint, "x" * 64, "acme").list("servers")
    assert raised.value.code == "connection-refused"
    assert is_transient(raised.value)


def test_an_endpoint_without_its_version_is_named(hetzner, project):
    with pytest.raises(HetznerError, match="which ends in /v1"):
        Hetzner(hetzner.endpoint.removesuffix("/v1"), project.token, "acme").list("servers")


def test_without_the_library_the_extra_is_named(hetzner, monkeypatch):
    monkeypatch.setitem(sys.modules, "hcloud", None)
    with pytest.raises(InputError, match=r"pip install 'tenantry\[hetzner\]'"):
        Hetzner(hetzner.endpoint, "x" * 64, "acme")
