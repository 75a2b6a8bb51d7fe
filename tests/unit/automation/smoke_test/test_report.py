import json
import re
from pathlib import Path

import pytest

from tenantry.automation.smoke_test.procedure import Outcome, Step, StepResult
from tenantry.automation.smoke_test.report import MAX_CHARACTERS, Report
from tenantry.fleet.findings import Finding, Severity, failed
from tests.support.clock import START


def report(outcomes=None, detail="fine", log=(), **fields):
    steps = [
        StepResult(step, (outcomes or {}).get(step, Outcome.PASSED), detail, 61.2, [*log]) for step in Step
    ]
    return Report(START, {"Talos": "from 1.12.5 to 1.12.6"}, {"Kind": "proxmox"}, steps, **fields)


def outside_code_blocks(markdown):
    return re.sub(r"(?ms)^(`{3,})text\n.*?\n\1$", "", markdown)


@pytest.mark.parametrize(
    ("outcomes", "verdict", "ok"),
    [
        ({}, "passed", True),
        ({"volume": Outcome.NOT_RUN}, "passed, with 1 step not run", True),
        ({"resize": Outcome.FAILED, "destroy": Outcome.FAILED}, "failed at resize", False),
        ({"leftovers": Outcome.FAILED}, "failed at leftovers", False),
        ({"destroy": Outcome.INTERRUPTED}, "interrupted at destroy", False),
        (dict.fromkeys(Step, Outcome.NOT_RUN), "not run", False),
    ],
)
def test_the_verdict(outcomes, verdict, ok):
    made = report(outcomes)
    assert (made.as_json()["verdict"], made.as_json()["ok"]) == (verdict, ok)
    assert made.as_markdown().startswith(f"## Tenantry smoke test: {verdict}\n")


def test_a_test_that_ended_between_two_steps_has_not_passed():
    made = report()
    made.steps[5] = StepResult(made.steps[5].step)
    assert (made.verdict, made.ok) == ("not finished", False)


def test_it_has_the_versions_the_steps_the_error_the_findings_and_the_logs():
    text = report(
        {"resize": Outcome.FAILED},
        detail="first line\nsecond line",
        log=["creating VM"],
        findings=[failed("no-quorum", "it is down", "pvecm status")],
        logs={"dmesg": "out of memory"},
    ).as_markdown()
    assert re.search(r"(?m)^resize +failed +61 s  first line$", text)
    assert text.count("second line") == 1
    for words in (
        "from 1.12.5 to 1.12.6",
        "proxmox",
        "[no-quorum] it is down",
        "pvecm status",
        "creating VM",
    ):
        assert words in text
    assert "<summary>dmesg</summary>\n\n```text\nout of memory\n```" in text


def test_every_text_is_cleaned():
    finding = Finding(Severity.FAILED, "code", "pve1", ("ssh pve1",), Path("/pve1"))
    made = report({"resize": Outcome.FAILED}, "pve1", ["pve1"], findings=[finding], logs={"dmesg": "pve1"})
    cleaned = made.cleaned(lambda text: text.replace("pve1", "[host-1]"))
    assert "pve1" not in cleaned.as_markdown() + json.dumps(cleaned.as_json())


def test_no_text_from_a_site_becomes_markup():
    text = "```\n@someone </details> <img src=x>\x1b[2J\n````"
    made = report({"resize": Outcome.FAILED}, text, [text], findings=[failed("code", text)], logs={"a": text})
    assert "@someone" not in outside_code_blocks(made.as_markdown())
    assert "\x1b" not in made.as_markdown()


def test_it_fits_in_an_issue_and_keeps_the_end_of_each_log():
    long = "".join(f"line {number}\n" for number in range(20_000))
    logs = {"short": "all of it", "one line": "x" * 90_000} | {
        f"log {n}": f"{long}end {n}" for n in range(30)
    }
    outcomes = dict.fromkeys(["resize", "destroy"], Outcome.FAILED)
    text = report(outcomes, long, findings=[failed("code", long)], logs=logs).as_markdown()
    assert 0.8 * MAX_CHARACTERS < len(text) <= MAX_CHARACTERS
    assert [n for n in range(30) if f"line 19999\nend {n}\n" not in text] == []
    assert "```text\nall of it\n```" in text
    assert "(Only the end is kept.)\nxxx" in text


@pytest.mark.parametrize(
    ("items", "end"),
    [("\n  - no dataset", "no dataset"), ("\n  - a\n    zfs create\n  - b", "a (and 1 more)")],
)
def test_a_step_that_failed_with_a_list_shows_its_first_item(items, end):
    line = report({"check": Outcome.FAILED}, detail=f"Doctor found these failures:{items}").step_lines()[0]
    assert line.endswith(f"failures: {end}")


def test_the_logs_that_could_not_be_read_share_one_section():
    logs = {
        "Node": "Not saved: no API",
        "dmesg": "fine",
        "pods": "Not saved: no API",
        "etcd": "Not saved: late",
    }
    text = report(logs=logs).as_markdown()
    assert re.findall("<summary>(.*)</summary>", text) == ["dmesg", "3 logs could not be read"]
    assert "no API (Node; pods)\nlate (etcd)\n" in text
