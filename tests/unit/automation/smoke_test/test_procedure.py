import pytest

from tenantry.automation.smoke_test.procedure import CLEAN_UP, Outcome, Procedure, Step
from tenantry.fleet.errors import InputError, TenantryError
from tests.support.clock import SimulatedClock

ORDER = ["check", "create", "volume", "resize", "doctor", "upgrade-talos", "upgrade-kubernetes"]


class Site:
    """Notes what it is asked to do, and raises the error that it has for that."""

    def __init__(self, errors=None, skipped=None):
        self.errors, self.calls, self.has_begun, self.clock = errors or {}, [], False, SimulatedClock()
        self.procedure, self.saved = Procedure(self, skipped or {}, self.clock), []
        self.results = self.procedure.results

    def call(self, name):
        self.calls.append(name)
        if name in self.errors:
            raise self.errors[name]

    def perform(self, step, log):
        self.has_begun |= step is Step.CREATE and "planning" not in self.errors
        self.clock.advance(7)
        log(f"in {step}")
        self.call(step)
        return f"saw {step}"

    def gather_evidence(self):
        self.call("evidence")

    def save(self):
        self.saved.append({step: each.outcome for step, each in self.results.items()})
        if len(self.saved) > self.errors.get("saves", 99):
            raise self.errors.get("saving", InputError("Cannot write"))

    def run(self, keep=False):
        self.procedure.run(lambda: self.call("confirm"), self.save, keep=keep)
        return self.calls


def test_the_steps_go_in_order_and_the_operator_is_asked_after_the_check():
    site = Site()
    assert site.run() == ["check", "confirm", *ORDER[1:], "destroy", "leftovers"]
    assert [(each.outcome, each.detail, each.seconds, each.log) for each in site.results.values()] == [
        (Outcome.PASSED, f"saw {step}", 7, [f"in {step}"]) for step in Step
    ]


@pytest.mark.parametrize("step", ORDER[1:])
@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (TenantryError("no"), Outcome.FAILED),
        (InputError("no"), Outcome.FAILED),
        (KeyError("no"), Outcome.FAILED),
        (KeyboardInterrupt(), Outcome.INTERRUPTED),
    ],
)
def test_however_a_step_ends_the_evidence_is_gathered_and_then_the_tenant_goes(step, error, outcome):
    site, after = Site({step: error}), ORDER.index(step) + 1
    assert site.run()[2:] == [*ORDER[1:after], "evidence", "destroy", "leftovers"]
    assert (site.results[step].outcome, site.results[step].log) == (outcome, [f"in {step}"])
    assert [site.results[each].outcome for each in ORDER[after:]] == [Outcome.NOT_RUN] * len(ORDER[after:])


def test_a_bug_is_reported_with_its_place_but_not_the_whole_path():
    site = Site({"volume": KeyError("spec")})
    site.run()
    heading, *_, last = site.results["volume"].detail.splitlines()
    assert heading == "Tenantry failed with KeyError: 'spec'"
    assert last.startswith("  smoke_test/test_procedure.py:")


def test_after_a_failed_check_nothing_is_asked_made_or_destroyed():
    assert Site({"check": TenantryError("no quorum")}).run() == ["check", "evidence"]


@pytest.mark.parametrize("at", ["check", "confirm"])
@pytest.mark.parametrize("error", [InputError("no"), KeyboardInterrupt()])
def test_bad_input_or_a_refusal_ends_it_before_anything_is_made(at, error):
    site = Site({at: error})
    with pytest.raises(type(error)):
        site.run()
    assert (site.calls[-1], site.saved) == (at, [])


def test_a_tenant_that_was_refused_is_not_destroyed():
    site = Site({"planning": True, "create": TenantryError("the name is taken")})
    assert site.run()[-2:] == ["create", "evidence"]
    assert site.results["destroy"].detail == "nothing was made"


@pytest.mark.parametrize("errors", [{}, {"resize": TenantryError("no")}])
def test_keep_leaves_the_tenant(errors):
    site = Site(errors)
    assert site.run(keep=True)[-1] == ("evidence" if errors else ORDER[-1])
    assert {(site.results[step].outcome, site.results[step].detail) for step in CLEAN_UP} == {
        (Outcome.NOT_RUN, "--keep was given")
    }


def test_a_step_that_the_site_cannot_take_is_not_run_and_says_why():
    site = Site(skipped={Step.VOLUME: "no CSI"})
    assert site.run()[2:4] == ["create", "resize"]
    assert (site.results["volume"].outcome, site.results["volume"].detail) == (Outcome.NOT_RUN, "no CSI")


@pytest.mark.parametrize("error", [TenantryError("no"), KeyError("no"), KeyboardInterrupt()])
def test_trouble_with_the_evidence_does_not_hold_up_the_destroy(error):
    site = Site({"resize": TenantryError("no"), "evidence": error})
    assert site.run()[-3:] == ["evidence", "destroy", "leftovers"]
    assert "not all the evidence" in site.results["resize"].log[-1]


@pytest.mark.parametrize("error", [TenantryError("no"), KeyboardInterrupt()])
def test_a_destroy_that_does_not_end_gets_evidence_too(error):
    assert Site({"destroy": error}).run()[-2:] == ["destroy", "evidence"]


def test_the_first_failures_evidence_is_not_replaced():
    site = Site({"resize": TenantryError("no"), "destroy": TenantryError("no")})
    assert site.run()[-3:] == ["resize", "evidence", "destroy"]


def test_the_report_that_a_kill_would_leave_names_the_step_in_hand():
    site = Site()
    site.run()
    in_hand = [step for saved in site.saved for step, each in saved.items() if each is Outcome.INTERRUPTED]
    assert in_hand == [*ORDER[1:], "destroy", "leftovers"]


def test_a_report_that_cannot_be_written_stops_the_test_only_before_it_begins():
    site = Site({"saves": 0})
    with pytest.raises(InputError):
        site.run()
    assert not site.has_begun
    assert Site({"saves": 1}).run()[-3:] == [ORDER[-1], "destroy", "leftovers"]


def test_a_bug_in_writing_the_report_does_not_hold_up_the_destroy():
    site = Site({"saves": 2, "saving": KeyError("no")})
    assert site.run()[-3:] == [ORDER[-1], "destroy", "leftovers"]
