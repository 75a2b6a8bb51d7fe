"""The lines that the controller's log and the request log write to stderr."""

import json
import re
import subprocess
import sys

from tenantry.automation.controller.logs import RunLog, log_to_stderr
from tenantry.automation.engine.events import Change
from tenantry.clients import request_log


def test_a_json_line_has_the_time_level_event_message_and_fields_in_that_order(capsys):
    RunLog(log_to_stderr(as_json=True), "acme", "abc").ended(Change("create", "VM", "50%"), 1.26, ok=False)
    (key, moment), *rest = json.loads(capsys.readouterr().err).items()
    assert key == "time" and re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}\+00:00", moment)
    assert rest == [
        ("level", "error"),
        ("event", "step-ended"),
        ("message", "failed to create VM 50%"),
        ("seconds", 1.3),
        ("tenant", "acme"),
        ("commit", "abc"),
    ]


def test_a_text_line_names_the_subject_and_any_level_but_info_and_is_redacted(capsys):
    log = log_to_stderr(as_json=False)
    log.redact = lambda text: text.replace("hunter2", "[secret]")
    log.info("no subject", event="fleet")
    log.info("a site", event="lease-taken", site="dc1")
    RunLog(log, "acme", "abc").note("warning: it quotes hunter2")
    assert re.findall(r"(?m)^\d\d:\d\d:\d\d (.*)", capsys.readouterr().err) == [
        "no subject",
        "dc1: a site",
        "acme: warning: it quotes [secret]",
    ]


def test_a_repeated_error_is_logged_when_it_begins_changes_and_ends(capsys):
    log = log_to_stderr(as_json=True)
    for error in ("", "down", "down", "slow", "", ""):
        log.track_error("fetch", error)
    lines = map(json.loads, capsys.readouterr().err.splitlines())
    assert [(each["level"], each["message"]) for each in lines] == [
        ("error", "down"),
        ("error", "slow"),
        ("info", "the fetch error has ended"),
    ]


def test_requests_are_logged_only_once_enabled_and_a_child_process_inherits_that(capfd, monkeypatch):
    monkeypatch.setenv(request_log.VARIABLE, "")
    request_log.trace("git", "silent", 0)
    request_log.enable()
    request_log.trace("proxmox", "GET /a%2Fb", 200)
    child = "from tenantry.clients.request_log import trace; trace('talos', 'Version', 'ok')"
    subprocess.run([sys.executable, "-c", child], check=True)
    assert capfd.readouterr().err == "[proxmox] GET /a%2Fb -> 200\n[talos] Version -> ok\n"
