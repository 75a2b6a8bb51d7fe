"""What a pull request's report says of windows, tags, pins and access."""

from datetime import UTC, datetime

import pytest

from tenantry.automation.batch import Outcome
from tenantry.automation.engine.windows import Forecast, windows_of
from tenantry.automation.pull_requests import report
from tenantry.automation.pull_requests.branches import base_of, proposal_of
from tenantry.automation.pull_requests.rendering import as_text
from tests.support import fleets
from tests.support.forge import commit

RUNNER = {"windows": ["Tue 02:00-05:00 Europe/Berlin"]}
MONDAY = datetime(2026, 1, 5, 12, tzinfo=UTC)


@pytest.fixture
def report_of(tmp_path):
    """Returns the report for a branch that makes these edits to a fleet with windows."""
    stacks, scratch = tmp_path / "repository/stacks", tmp_path / "scratch"
    commit(fleets.write(stacks, runner=RUNNER).parent)

    def made(fields, waiting=(), **top):
        fleets.write(stacks, {"acme": fleets.ACME | fields}, **{"runner": RUNNER} | top)
        proposal = proposal_of(base_of(stacks, "main", scratch), None, scratch)
        outcomes = []
        for acme in map(proposal.guarded.tenant, proposal.affected):
            forecast = Forecast(waiting, windows_of(acme), MONDAY) if waiting else None
            outcomes.append(Outcome("acme", None, None, [], [], 0, fleets.plan(acme), [], forecast))
        return report.of(proposal, outcomes)

    return made


def test_it_names_what_waits_and_until_when(report_of):
    made = report_of({"talos": "1.12.7"}, ["talos"])
    assert (
        "Kept to a window:\n  acme: this waits until Tue 2026-01-06 02:00 Europe/Berlin\n    talos"
        in as_text(made)
    )
    assert made.data["tenants"][0]["waiting"] == {"changes": ["talos"], "until": "2026-01-06T01:00:00+00:00"}


def test_it_points_out_that_windows_are_removed(report_of):
    assert "acme: it no longer has windows" in as_text(report_of({}, runner={}))


def test_it_shows_tags_and_who_may_read(report_of):
    made = report_of({"tags": {"owner": "pay ments"}, "access": {"viewers": [{"user": "auditor"}]}})
    assert made.data["tenants"][0]["tags"] == {"owner": "pay ments"}
    assert {'Tags: owner="pay ments"', "read-only access is given to auditor"} <= {
        *made.data["tenants"][0]["summary"]
    }


def test_it_names_the_tenants_that_a_pin_keeps_from_a_new_default(report_of):
    made = report_of({"talos": "1.12.6"}, defaults={"talos": "1.12.7"})
    assert [each["tenant"] for each in made.data["heldBack"]] == ["acme"]
    assert "talos: pins 1.12.6, and the fleet's default is 1.12.7" in as_text(made)
