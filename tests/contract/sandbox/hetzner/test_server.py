"""What holds for every route of the Hetzner simulator: tokens, paging, actions, the rate limit and faults."""

import time

import pytest
import requests

from tenantry.sandbox.sites.hetzner.model.project import Limits
from tests.support.site import eventually

GROUP = {"name": "apart", "type": "spread"}
SERVER = {"name": "web", "server_type": "cx23", "image": "ubuntu-24.04", "location": "fsn1"}


@pytest.fixture
def send(hetzner):
    """Sends one request as acme, with no retries. An action ends only when it is polled."""
    hetzner.cloud.actions.seconds = 600
    own = hetzner.project("acme").token

    def send(method, path, body=None, token=own):
        headers = {"Authorization": f"Bearer {token}"}
        return requests.request(method, hetzner.endpoint + path, json=body, headers=headers, timeout=30)

    return send


def refusal(reply):
    return reply.status_code, reply.json()["error"]["code"]


def polled(send, action):
    return send("GET", f"/actions/{action['id']}").json()["action"]


def test_a_token_sees_only_its_own_project(hetzner, send):
    made = send("POST", "/servers", SERVER).json()
    other = hetzner.project("globex").token

    assert send("GET", "/servers", token=other).json()["servers"] == []
    for path in (f"/servers/{made['server']['id']}", f"/actions/{made['action']['id']}"):
        assert refusal(send("GET", path, token=other)) == (404, "not_found")
    assert send("POST", "/servers", SERVER, token=other).status_code == 201
    assert refusal(send("GET", "/servers", token="0" * 64)) == (401, "unauthorized")


def test_a_read_only_token_is_refused_before_anything_is_looked_up(hetzner, send):
    token = hetzner.project("acme").read_only_token

    assert len(token) == 64
    assert send("GET", "/servers", token=token).status_code == 200
    assert refusal(send("DELETE", "/servers/1", token=token)) == (403, "token_readonly")


def test_a_page_holds_25_and_at_most_50(hetzner, send):
    hetzner.project("acme").limits = Limits(placement_groups=60)
    for number in range(60):
        hetzner.admin("acme", "POST", "/placement_groups", name=f"group-{number:02}", type="spread")

    def page(query):
        answer = send("GET", f"/placement_groups?{query}").json()
        place = answer["meta"]["pagination"]
        names = [each["name"] for each in answer["placement_groups"]]
        return len(names), names[:1], place["next_page"], place["last_page"]

    assert page("") == (25, ["group-00"], 2, 3)
    assert page("per_page=100") == (50, ["group-00"], 2, 2)
    assert page("per_page=50&page=2&sort=name:desc") == (10, ["group-09"], None, 2)
    assert page("page=4") == (0, [], None, 3)
    assert page("name=group-1") == (0, [], None, 1)


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("pool=a", "a"),
        ("pool==a", "a"),
        ("pool!=a", "b none"),
        ("pool", "a b"),
        ("!pool", "none"),
        ("pool in (a, b),example.com/stage=held", "b"),
        ("pool notin (a,c)", "b none"),
    ],
)
def test_a_label_selector_filters_a_list(hetzner, send, selector, names):
    for name, labels in {
        "a": {"pool": "a"},
        "b": {"pool": "b", "example.com/stage": "held"},
        "none": {},
    }.items():
        hetzner.admin("acme", "POST", "/placement_groups", name=name, type="spread", labels=labels)

    found = send("GET", f"/placement_groups?label_selector={selector}").json()["placement_groups"]

    assert [each["name"] for each in found] == names.split()


@pytest.mark.parametrize(
    ("method", "path", "body", "expected"),
    [
        ("GET", "/servers?label_selector=pool in ()", None, (422, "invalid_input")),
        ("GET", "/servers?page=0", None, (422, "invalid_input")),
        ("POST", "/placement_groups", GROUP | {"labels": {"net": "10.0.0.0/8"}}, (422, "invalid_input")),
        ("POST", "/placement_groups", GROUP | {"labels": {"id": "f" * 64}}, (422, "invalid_input")),
        ("POST", "/placement_groups", GROUP | {"labels": {"id": 7}}, (422, "invalid_input")),
        ("POST", "/placement_groups", GROUP | {"labels": {"hetzner.cloud/a": ""}}, (422, "invalid_input")),
        ("POST", "/servers", SERVER | {"datacenter": "fsn1-dc14"}, (422, "invalid_input")),
        ("GET", "/datacenters/2", None, (410, "deprecated_api_endpoint")),
        ("GET", "/actions", None, (410, "deprecated_api_endpoint")),
        ("GET", "/certificates", None, (501, "not_simulated")),
    ],
)
def test_a_bad_request_is_refused(hetzner, send, method, path, body, expected):
    assert refusal(send(method, path, body)) == expected
    hetzner.forget_requests()


def test_an_action_locks_its_resource_until_it_ends(send):
    made = send("POST", "/servers", SERVER).json()
    path = f"/servers/{made['server']['id']}"

    assert (made["server"]["status"], made["server"]["locked"]) == ("initializing", True)
    assert polled(send, made["action"])["status"] == "success"
    assert refusal(send("DELETE", path)) == (423, "locked")
    assert polled(send, made["next_actions"][0])["status"] == "success"
    assert send("GET", path).json()["server"]["status"] == "running"
    assert send("DELETE", path).status_code == 200


def test_actions_end_in_order_though_nobody_asks(hetzner, send):
    hetzner.cloud.actions.seconds = 0
    server = send("POST", "/servers", SERVER).json()["server"]

    eventually(lambda: hetzner.project("acme").servers[server["id"]].has_power, seconds=30)


def test_a_delayed_action_is_not_ended_by_a_poll(hetzner, send):
    with hetzner.fault(task="create_server", effect="delay", delay=600):
        made = send("POST", "/servers", SERVER).json()

    assert [polled(send, each)["status"] for each in (*made["next_actions"], made["action"])] == [
        "running"
    ] * 2


def test_a_server_whose_creation_fails_vanishes_with_its_addresses(hetzner, send):
    with hetzner.fault(task="create_server", message="placement_error"):
        made = send("POST", "/servers", SERVER).json()

    assert polled(send, made["next_actions"][0])["status"] == "error"
    assert polled(send, made["action"])["error"]["code"] == "placement_error"
    assert hetzner.listed("acme", "servers") == hetzner.listed("acme", "primary_ips") == {}


def test_a_server_whose_deletion_fails_comes_back(hetzner, send):
    server = hetzner.add_server("acme", "web")
    with hetzner.fault(task="delete_server"):
        polled(send, send("DELETE", f"/servers/{server['id']}").json()["action"])

    assert hetzner.listed("acme", "servers") == {"web": server}


def test_the_rate_limit_is_the_projects_and_comes_back_evenly(hetzner, send):
    project = hetzner.project("acme")
    project.limits = Limits(requests_per_hour=3)

    replies = [send("GET", "/servers", token=each) for each in (project.token, project.read_only_token) * 2]

    assert [each.headers["RateLimit-Remaining"] for each in replies] == ["2", "1", "0", "0"]
    assert replies[0].headers["RateLimit-Limit"] == "3"
    assert int(replies[3].headers["RateLimit-Reset"]) == pytest.approx(time.time() + 3600, abs=300)
    assert refusal(replies[3]) == (429, "rate_limit_exceeded")
    assert send("GET", "/servers", token=hetzner.project("globex").token).status_code == 200

    project.refilled_at -= 1200
    assert [send("GET", "/servers").status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(
    ("fault", "status", "is_made"),
    [
        ({}, 500, False),
        ({"status": 502}, 502, False),
        ({"message": "locked"}, 423, False),
        ({"effect": "lose-reply"}, 504, True),
        ({"effect": "ignore"}, 201, False),
    ],
)
def test_a_fault_strikes_a_request(hetzner, send, fault, status, is_made):
    with hetzner.fault(request="POST /servers$", **fault):
        assert send("POST", "/servers", SERVER).status_code == status

    assert bool(hetzner.listed("acme", "servers")) == is_made


def test_the_log_holds_neither_a_token_nor_user_data(hetzner, send):
    send("POST", "/servers", SERVER | {"user_data": "a cluster's keys"})

    (logged,) = hetzner.requests()
    assert (logged["project"], logged["body"]["user_data"]) == ("acme", "(16 characters)")
    assert hetzner.project("acme").token not in str(logged)


def test_restoring_forgets_what_came_later_but_reuses_no_id(hetzner, send):
    kept = hetzner.add_server("acme", "kept")
    saved = hetzner.save()
    later = send("POST", "/servers", SERVER).json()["server"]

    hetzner.restore(saved)

    assert hetzner.listed("acme", "servers") == {"kept": kept}
    assert send("POST", "/servers", SERVER).json()["server"]["id"] > later["id"]
