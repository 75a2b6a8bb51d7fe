"""The decisions, the waves, the queue and the records, with no site."""

import fcntl
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenantry.automation.controller.leases import FileLease
from tenantry.automation.controller.queue import Priority, Queue
from tenantry.automation.reconcile import backoff, waves
from tenantry.automation.reconcile.decision import NoAction, Request, decide, is_forgotten, next_refresh
from tenantry.automation.reconcile.observed import Health, ObservedTenant, SiteStatus
from tenantry.automation.reconcile.record import Applied, Attempt, Inputs, TenantRecord
from tenantry.automation.reconcile.record_store import FolderRecordStore
from tenantry.automation.reconcile.waves import Wave
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.findings import RefusalError, failed
from tenantry.fleet.health.readiness import ExpectedNode
from tenantry.fleet.schema.runner import Intervals, Policy
from tests.support import fleets
from tests.support.forge import commit, git
from tests.support.site import in_process as tenantry

NOW = datetime(2030, 1, 1, tzinfo=UTC)
OLD = Inputs(own="own", whole="old", access="a")
FLEET_WIDE, EDITED = OLD.with_fields(whole="new"), OLD.with_fields(own="other", whole="new")
APPLIED = Applied(
    commit="",
    at=NOW,
    inputs=OLD,
    surroundings="",
    site_record="r",
    stamp="s",
    endpoint="",
    nodes=[],
    controllers=[],
    kubeconfig="",
    expires=None,
)


def record(name="acme", ready=True, **fields):
    made = TenantRecord.blank(name).with_fields(
        applied=APPLIED, attempt=Attempt(goal="old", ok=True), refreshed=NOW
    )
    return made.with_condition("Ready", ready, "", now=NOW).with_fields(**fields)


def failing(goal, minutes):
    return record(attempt=Attempt(goal=goal, ok=False, failures=1, retry_at=NOW + timedelta(minutes=minutes)))


SETTLED = ObservedTenant(
    record(),
    Policy(),
    Intervals(),
    NOW,
    False,
    OLD,
    "",
    "s",
    SiteStatus(True, "r"),
    lambda: Health([]),
    lambda: Wave(frozenset(), ()),
)
DRIFTED, CORRECTING = {"site": SiteStatus(True, "r", drift=["x"])}, {"policy": Policy(drift="correct")}
UNSEEN = {
    "marked_for_destroy": True,
    "record": TenantRecord.blank("acme"),
    "site": SiteStatus(False),
    "stamp": "",
}
DESTROYED = Attempt(goal="destroy", ok=True)
STATIC = {"site": SiteStatus(False, knows_its_tenants=False)}
DUE = {"site": SiteStatus(True, "r", due_work="a VM must go")}
UNHEALTHY = {"check_health": lambda: Health(["down"])}


@pytest.mark.parametrize(
    ("observed", "by_itself", "when_asked"),
    [
        ({}, "Applied", "Applied"),
        ({"record": TenantRecord.blank("acme"), "site": SiteStatus(False)}, "apply", "apply"),
        ({"inputs": EDITED}, "apply", "apply"),
        (DUE, "apply", "apply"),
        (
            {**DUE, "record": record(applied=APPLIED.with_fields(due_work="a VM must go"))},
            "Applied",
            "Applied",
        ),
        ({"inputs": FLEET_WIDE}, "Waiting", "Waiting"),
        ({"inputs": FLEET_WIDE, "wave": lambda: Wave(frozenset(), ("other",))}, "Held", "Held"),
        ({"inputs": EDITED, "policy": Policy(paused=True)}, "Paused", "Paused"),
        ({"inputs": None}, "Orphaned", "Orphaned"),
        ({"inputs": None, "file_errors": "x"}, "InvalidFile", "InvalidFile"),
        ({"inputs": None, "marked_for_destroy": True}, "destroy", "destroy"),
        ({"marked_for_destroy": True, "policy": Policy(paused=True)}, "Paused", "Paused"),
        (
            UNSEEN,
            "Destroyed",
            "Destroyed",
        ),
        (
            {"marked_for_destroy": True, "record": failing("destroy", -1), "site": SiteStatus(False)},
            "destroy",
            "destroy",
        ),
        ({"site": SiteStatus(False), "inputs": EDITED, **CORRECTING}, "Missing", "Missing"),
        (
            {
                "site": None,
                "record": record().with_condition("Synced", False, "Missing", now=NOW),
                "inputs": EDITED,
            },
            "Missing",
            "Missing",
        ),
        ({"site": None}, "Applied", "apply"),
        (
            UNSEEN | {"inputs": None},
            "NotFound",
            "NotFound",
        ),
        ({"backup_interval": 60, "record": failing("old", 1)}, "backup", "apply"),
        ({"backup_interval": 60, "policy": Policy(paused=True)}, "Paused", "Paused"),
        (UNSEEN | STATIC | {"stamp": "s"}, "destroy", "destroy"),
        (UNSEEN | STATIC | {"stamp": "s", "inputs": None}, "destroy", "destroy"),
        (UNSEEN | STATIC | {"stamp": None}, "destroy", "destroy"),
        (UNSEEN | STATIC, "NotFound", "NotFound"),
        (UNSEEN | {"stamp": "s"}, "destroy", "destroy"),
        (UNSEEN | {"site": SiteStatus(False, damage="x")}, "destroy", "destroy"),
        ({"stamp": "other"}, "apply", "apply"),
        ({"stamp": None}, "Applied", "Applied"),
        ({"site": SiteStatus(True, "other")}, "apply", "apply"),
        ({"site": SiteStatus(True, "r", "hub")}, "apply", "apply"),
        ({"record": failing("old", 1)}, "Failed", "apply"),
        ({"record": failing("old", -1)}, "apply", "apply"),
        ({"record": failing("new", 1)}, "apply", "apply"),
        ({"record": record(attempt=Attempt(goal="old"))}, "apply", "apply"),
        (UNHEALTHY, "Applied", "apply"),
        (DRIFTED, "Applied", "apply"),
        (DRIFTED | CORRECTING, "correct", "correct"),
        (DRIFTED | CORRECTING | {"record": record(corrected=["x"])}, "Applied", "correct"),
        (DRIFTED | CORRECTING | {"inputs": EDITED.with_fields(access="b")}, "apply", "apply"),
        ({"now": NOW + timedelta(days=2)}, "check", "Applied"),
        ({"now": NOW + timedelta(days=2), **CORRECTING}, "correct", "Applied"),
        (
            {"record": record(applied=APPLIED.with_fields(expires=NOW + timedelta(days=100)))},
            "apply",
            "apply",
        ),
    ],
)
def test_what_is_done(observed, by_itself, when_asked):
    decisions = (decide(replace(SETTLED, **observed), Request(manual=manual)) for manual in (False, True))
    assert [each.reason if isinstance(each, NoAction) else each.action for each in decisions] == [
        by_itself,
        when_asked,
    ]


def test_force_lifts_a_pause_but_never_to_destroy_and_only_a_name_remakes_what_is_missing():
    paused = replace(SETTLED, policy=Policy(paused=True))
    assert decide(paused, Request(force=True)).action == "apply"
    assert decide(replace(paused, marked_for_destroy=True), Request(force=True)).reason == "Paused"
    assert (
        decide(replace(SETTLED, site=SiteStatus(False)), Request(manual=True, named=True)).action == "apply"
    )


@pytest.mark.parametrize(
    ("seen", "is_gone"),
    [
        ({}, True),
        ({"stamp": None}, True),
        (STATIC, True),
        ({"site": None, "record": TenantRecord.blank("acme").with_fields(attempt=DESTROYED)}, True),
        ({"site": None}, False),
        ({"stamp": "s"}, False),
        (STATIC | {"stamp": None}, False),
        ({"site": SiteStatus(False, damage="x")}, False),
        ({"record": record()}, False),
    ],
)
def test_a_tenant_without_a_file_is_forgotten_only_once_it_is_seen_to_be_gone(seen, is_gone):
    observed = replace(SETTLED, **UNSEEN | {"marked_for_destroy": False, "inputs": None} | seen)
    assert is_forgotten(observed, decide(observed, Request())) == is_gone


def machines(**others):
    return SiteStatus(True, "r", machines=dict.fromkeys("abc", "running") | others)


@pytest.mark.parametrize(
    ("site", "unready", "is_owed_time"),
    [
        (machines(), ["a"], False),
        (machines(a="unknown"), ["a"], True),
        (machines(a="stopped"), ["a"], True),
        (machines(), ["a", "b"], True),
        (machines(), None, True),
        (None, ["a"], True),
    ],
    ids=["no outside cause", "host down", "stopped", "others failed too", "no API", "site unreadable"],
)
def test_a_node_gets_its_whole_time_to_come_back_once_an_outage_ends(site, unready, is_owed_time):
    stored = record(applied=APPLIED.with_fields(nodes=[ExpectedNode(name, "", False) for name in "abc"]))

    def replaced_at(minute, site, unready):
        nonlocal stored
        moment, health = NOW + timedelta(minutes=minute), Health(["down"], unready=unready)
        observed = replace(SETTLED, record=stored, now=moment, site=site, check_health=lambda: health)
        stored = stored.with_fields(unready=observed.unready, externally_failed=observed.externally_failed)
        return observed.healing.replace

    assert [replaced_at(minute, site, unready) for minute in (0, 14)] == [None, None]
    afterwards = [replaced_at(minute, machines(), ["a"]) for minute in (15, 29, 30)]
    assert afterwards == ([None, None, "a"] if is_owed_time else ["a"] * 3)


def test_full_refreshes_spread_over_the_interval_and_then_keep_to_it():
    day = timedelta(days=1)
    first = [next_refresh(record(f"t{number}"), 86400, NOW) for number in range(200)]
    assert len({each.hour for each in first}) == 24 and all(
        day / 2 <= each - NOW <= day * 1.5 for each in first
    )
    assert next_refresh(record("t0", refreshed=first[0] + timedelta(minutes=5)), 86400, NOW) == first[0] + day


def roll_out(records, sizes, canaries=(), failing=()):
    """The waves, until none is left or one fails."""
    observed = []
    while not (
        wave := waves.current([(each, FLEET_WIDE) for each in records.values()], "e", sizes, canaries)
    ).failed:
        if not wave.admitted:
            break
        observed.append(sorted(wave.admitted))
        for name in wave.admitted:
            ok = name not in failing
            attempt = Attempt(
                goal="new", ok=ok, fleet_digest="e", gates=name in wave.gating, failures=int(not ok)
            )
            records[name] = records[name].with_fields(
                attempt=attempt, applied=APPLIED.with_fields(inputs=FLEET_WIDE if ok else OLD)
            )
    return observed, wave


@given(
    count=st.integers(1, 40), sizes=st.lists(st.sampled_from(["1", "3", "10%", "50%", "100%"]), min_size=1)
)
def test_every_tenant_is_in_exactly_one_wave(count, sizes):
    observed, _ = roll_out({f"t{n}": record(f"t{n}") for n in range(count)}, sizes)
    assert sorted(name for wave in observed for name in wave) == sorted(f"t{n}" for n in range(count))
    assert len(observed[0]) == min(
        count, int(sizes[0]) if sizes[0].isdigit() else -(-count * int(sizes[0][:-1]) // 100)
    )


def test_canaries_go_first_the_unhealthy_last_and_a_failure_stops_the_rest():
    def records():
        return {name: record(name, ready=name != "a") for name in "abcdef"}

    assert roll_out(records(), ["1", "2"], ["f"])[0] == [["f"], ["b", "c"], ["d", "e"], ["a"]]
    assert roll_out(records(), ["1", "2"], failing="c") == ([["b"], ["c", "d"]], Wave(frozenset("c"), ("c",)))


@pytest.mark.parametrize("inputs", [EDITED, None])
def test_a_canary_that_failed_holds_the_rest_whatever_it_does_to_its_file(inputs):
    roll_out(records := {name: record(name) for name in "abc"}, ["1"], failing="a")
    tenants = [(each, inputs if name == "a" else FLEET_WIDE) for name, each in records.items()]
    assert waves.current(tenants, "e", ["1"], []) == Wave(frozenset(), ("a",))


def test_if_no_tenant_is_healthy_they_still_go_in_waves():
    def records():
        return {name: record(name, ready=False) for name in "abcd"}

    assert roll_out(records(), ["1", "2"])[0] == [["a"], ["b"], ["c", "d"]]
    assert roll_out(records(), ["1", "2"], failing="a")[0] == [["a"]]


@pytest.mark.parametrize(
    ("error", "permanent"),
    [
        (InputError(), True),
        (RefusalError("acme", [failed("no-room", "")]), True),
        (RefusalError("acme", [failed("no-host-fits", ""), failed("host-offline", "")]), False),
        (TemporaryError(), False),
        (TenantryError(), False),
    ],
)
def test_only_temporary_errors_back_off_and_with_jitter(error, permanent):
    pauses = [backoff.seconds(n, 3600, permanent=backoff.is_permanent(error)) for n in (1, 1, 4, 5000)]
    longest = [3600] * 4 if permanent else [10, 10, 80, 3600]
    assert all(0.75 * most <= each <= most for each, most in zip(pauses, longest, strict=True))
    assert pauses[0] != pauses[1]


def test_the_queue_merges_puts_commits_first_and_hands_no_name_out_twice():
    queue = Queue(workers=4)
    for name, priority in [
        ("a", "ROUTINE"),
        ("b", "BACKGROUND"),
        ("c", "COMMIT"),
        ("a", "COMMIT"),
        ("c", "ROUTINE"),
    ]:
        queue.add(name, Priority[priority])
    with ExitStack() as workers:
        assert [workers.enter_context(queue.take())[0] for _ in range(len(queue))] == ["a", "c", "b"]
        queue.add("a", Priority.REQUEST)
        assert queue.next_up() is None
    assert queue.next_up() == "a"


def test_tenants_that_keep_failing_leave_workers_for_a_commit():
    queue = Queue(workers=4)
    for name in "abcd":
        queue.add(name, Priority.BACKGROUND)
    with queue.take(), queue.take():
        assert queue.next_up() is None
        queue.add("e", Priority.COMMIT)
        assert queue.next_up() == "e"
    queue.close()
    with queue.take() as taken:
        assert taken is None


def test_a_record_of_format_1_opens_whole():
    text = (Path(__file__).parent / "record-1.json").read_text()
    assert json.loads(TenantRecord.decode("acme", text).encode()) == json.loads(text)


def test_fields_are_stored_under_the_keys_of_the_release():
    stored = {
        "format": 1,
        "tenant": "acme",
        "attempt": {"goal": "g", "edition": "e"},
        "excused": ["a"],
        "treated": {"backup": "2030-01-01T00:00:00Z"},
    }
    found = TenantRecord.decode("acme", json.dumps(stored))
    assert (found.attempt.fleet_digest, found.externally_failed, found.last_tried) == (
        "e",
        ["a"],
        {"backup": NOW},
    )
    assert json.loads(found.encode()) == stored


def test_a_damaged_record_counts_as_none_and_a_newer_one_is_refused_and_kept(tmp_path):
    for text in ("", "{", "[]", "\0", '{"format": 1}', '{"format": "x"}'):
        (tmp_path / "acme.json").write_text(text)
        assert FolderRecordStore(tmp_path).load() == {"acme": TenantRecord.blank("acme")}
    (tmp_path / "acme.json").write_text('{"format": 2}')
    with pytest.raises(TenantryError, match="newer Tenantry"):
        FolderRecordStore(tmp_path).get("acme")


def test_a_folders_lease_has_one_holder_who_gets_the_others_requests(tmp_path):
    first, second = FileLease(tmp_path), FileLease(tmp_path)
    assert (first.acquire_or_renew(30, 0), second.acquire_or_renew(30, 0)) == ([], None)
    second.leave_request("acme")
    assert (first.acquire_or_renew(30, 0), first.acquire_or_renew(30, 0)) == (["acme"], [])
    first.release()
    assert second.acquire_or_renew(30, 0) == []
    second.release()


def test_a_folders_lease_and_a_released_controllers_flock_exclude_each_other(tmp_path):
    lease = FileLease(tmp_path)
    with (tmp_path / ".lock").open("w") as released:
        assert lease.acquire_or_renew(30, 0) == []
        with pytest.raises(BlockingIOError):
            fcntl.flock(released, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with ThreadPoolExecutor(1) as another_thread:
            another_thread.submit(lease.release).result()
        fcntl.flock(released, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert lease.acquire_or_renew(30, 0) is None


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        (["--listen=0.0.0.0:8470"], {}, "set TENANTRY_API_TOKEN"),
        (["--path=other"], {}, "--path goes with --repository"),
        (["--listen=8470"], {}, "not an address with a port"),
        (["--listen=127.0.0.1:0", "--listen-autoscalers=8471"], {}, "--listen-autoscalers '8471' is not"),
        ([], {"TENANTRY_WEBHOOK_SECRET": "short"}, "at least 16 characters"),
        (["--listen=127.0.0.1:0", "--repository=https://me:hunter2@127.0.0.1:1/a"], {}, "TENANTRY_GIT_TOKEN"),
    ],
)
def test_run_refuses_to_start_unsafely(tmp_path, options, env, words):
    result = tenantry("run", "--fleet", fleets.write(tmp_path), *options, env=env)
    assert (result.exit_code, words in result.stderr, "hunter2" in result.output) == (2, True, False)


def test_run_does_not_follow_a_branch_that_was_never_pushed(tmp_path):
    commit(fleets.write(tmp_path))
    git(tmp_path, "remote", "add", "origin", tmp_path / "elsewhere")
    result = tenantry("run", "--fleet", tmp_path, "--listen=127.0.0.1:0")
    assert (result.exit_code, "pulls from no remote" in result.stderr) == (2, True)


def test_one_tenants_health_check_does_not_wait_for_anothers():
    both_are_looking = threading.Barrier(2, timeout=10)

    def look():
        both_are_looking.wait()
        return Health([])

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda _: replace(SETTLED, check_health=look).health, range(2)))
    assert found == [Health([])] * 2
