"""Takes a smoke test's steps in order, and cleans up however they end. It does no I/O of its own.

- Nothing is made before the check has passed and the operator has agreed.
- After a failure or Ctrl-C, no further step is tried. The evidence is gathered, and then the tenant goes.
- A step counts as interrupted from the moment that it begins, so the report is true after a kill too.
"""

import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.fleet.errors import InputError, TenantryError


class Step(StrEnum):
    CHECK = "check"
    CREATE = "create"
    VOLUME = "volume"
    RESIZE = "resize"
    # Before the upgrades, since doctor would find the control plane's reboot in the controllers' logs.
    DOCTOR = "doctor"
    UPGRADE_TALOS = "upgrade-talos"
    UPGRADE_KUBERNETES = "upgrade-kubernetes"
    DESTROY = "destroy"
    LEFTOVERS = "leftovers"


_NOT_REACHED = "the test ended before it"
CLEAN_UP = (Step.DESTROY, Step.LEFTOVERS)
_ON_THE_TENANT = [step for step in Step if step not in (Step.CHECK, *CLEAN_UP)]


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    NOT_RUN = "not run"


@dataclass
class StepResult:
    step: Step
    outcome: Outcome = Outcome.NOT_RUN
    # What was seen, what went wrong, or why it was not run.
    detail: str = _NOT_REACHED
    seconds: float = 0
    log: list[str] = field(default_factory=list)

    @property
    def was_reached(self) -> bool:
        """Whether it was either tried, or left out for a reason."""
        return self.detail != _NOT_REACHED

    @property
    def went_wrong(self) -> bool:
        return self.outcome in (Outcome.FAILED, Outcome.INTERRUPTED)


class Subject(Protocol):
    """Does the steps on a site."""

    @property
    def has_begun(self) -> bool:
        """Whether anything may have been made."""

    def perform(self, step: Step, log: Callable[[str], None]) -> str:
        """Does one step, and returns what it saw. It raises if the step fails."""

    def gather_evidence(self) -> None:
        """Keeps what the site and the cluster say now, for the report."""


class Procedure:
    def __init__(self, subject: Subject, skipped: Mapping[Step, str], clock: Clock = SYSTEM_CLOCK) -> None:
        """`skipped` has the steps that this site or fleet cannot take, each with the reason."""
        self.results = {step: StepResult(step) for step in Step}
        for step, reason in skipped.items():
            self.results[step].detail = reason
        self._subject, self._skipped, self._clock = subject, skipped, clock
        self._has_evidence = False

    def run(self, confirm: Callable[[], None], save_report: Callable[[], object], *, keep: bool) -> None:
        """Runs the test. Bad input, a refusal or Ctrl-C raises only while nothing has been made."""
        if not self._passes(Step.CHECK):
            self._gather_evidence()
            return
        confirm()
        # A report that cannot be written is found out now. Later, that must not hold up the clean-up.
        save_report()

        def save_if_possible() -> None:
            with suppress(Exception):  # a bug here would otherwise fail the step before it is tried
                save_report()

        self._take(_ON_THE_TENANT, save_if_possible)
        if keep or not self._subject.has_begun:
            for step in CLEAN_UP:
                self.results[step].detail = (
                    "--keep was given" if self._subject.has_begun else "nothing was made"
                )
            return
        self._take(CLEAN_UP, save_if_possible)

    def _take(self, steps: Iterable[Step], before_each: Callable[[], None]) -> None:
        """Takes the steps up to the first that goes wrong."""
        with suppress(KeyboardInterrupt):
            for step in steps:
                if step not in self._skipped and not self._passes(step, before_each):
                    break
        self._gather_evidence()

    def _passes(self, step: Step, before: Callable[[], None] = lambda: None) -> bool:
        result, started = self.results[step], self._clock.monotonic()
        result.outcome, result.detail = Outcome.INTERRUPTED, "the test was stopped during this step"
        try:
            before()
            result.outcome, result.detail = Outcome.PASSED, self._subject.perform(step, result.log.append)
        except TenantryError as error:
            if step is Step.CHECK and isinstance(error, InputError):
                raise
            result.outcome, result.detail = Outcome.FAILED, str(error)
        except Exception as error:  # a bug of ours must not leave the tenant behind
            result.outcome, result.detail = Outcome.FAILED, _describe_bug(error)
        finally:
            result.seconds = self._clock.monotonic() - started
        return result.outcome is Outcome.PASSED

    def _gather_evidence(self) -> None:
        """Gathers it once, after the first step that goes wrong. Nothing here may hold up the clean-up."""
        wrong = next((each for each in self.results.values() if each.went_wrong), None)
        if wrong is None or self._has_evidence:
            return
        self._has_evidence = True
        try:
            self._subject.gather_evidence()
        except (Exception, KeyboardInterrupt) as error:
            wrong.log.append(f"not all the evidence was gathered: {str(error) or type(error).__name__}")


def _describe_bug(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    places = (f"  {Path(*Path(each.filename).parts[-2:])}:{each.lineno} in {each.name}" for each in frames)
    return "\n".join([f"Tenantry failed with {type(error).__name__}: {error}", *places])
