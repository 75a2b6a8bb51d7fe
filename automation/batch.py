"""Runs one piece of work for several tenants in parallel. A tenant that fails holds up no other."""

import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar

import psutil

from tenantry.automation import exit_codes, progress, terminal
from tenantry.automation.engine.events import Change, Recorder, tally
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.backend import backend_of
from tenantry.automation.engine.windows import Forecast
from tenantry.automation.redaction import Redactor
from tenantry.clients import waiting
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.sites.plans import SitePlan
from tenantry.toolchain import tools
from tenantry.toolchain.cache import ToolchainError

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """Holds what the work for one tenant returned or raised, and what it changed on the way."""

    tenant: str
    result: T | None
    error: TenantryError | None
    changes: Sequence[Change]
    warnings: Sequence[str]
    seconds: float
    # None if the tenant was refused before a plan was made.
    plan: SitePlan | None
    effects: Sequence[Effect]
    # Of a preview: what needs one of the tenant's windows.
    forecast: Forecast | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "tenant": self.tenant,
            "ok": self.error is None,
            "error": self.error and str(self.error),
            "changes": [change.as_json() for change in self.changes],
            "effects": [effect._asdict() for effect in self.effects],
            **({"waiting": self.forecast.as_json()} if self.forecast else {}),
            "placement": self.plan.new_machines if self.plan else {},
            **({"price": self.plan.price.as_json()} if self.plan and self.plan.price else {}),
            "warnings": self.warnings,
            "seconds": round(self.seconds, 1),
        }

    @property
    def tally(self) -> str:
        """Counts the changes by action, as a short text."""
        return tally(self.changes)


def runner_for(fleet: Fleet, settings: Mapping[str, str] | None = None) -> Runner:
    """Opens the fleet's state, installs any missing tools, and returns a runner that uses both."""
    backend = backend_of(fleet)
    if backend.notice:
        terminal.say(backend.notice)
    return Runner(fleet, backend, tools.install(terminal.say), settings or {})


def runner_or_reason(fleet: Fleet) -> Runner | str:
    """Returns a runner, or the reason why there is none, for a check that can go on without the state."""
    try:
        return runner_for(fleet)
    except (TenantryError, ToolchainError) as error:
        return str(error)


def run_each(
    fleet: Fleet, names: Sequence[str], work: Callable[[Tenant[SiteSettings], Recorder], T], parallel: int
) -> list[Outcome[T]]:
    """Does the work for each named tenant. A tenant whose file is invalid gets that as its error."""
    if not names:
        terminal.say(f"There are no tenant files in {fleet.folder / 'tenants'}.")
    return run_named(
        names, lambda name, recorder: work(fleet.tenant(name), recorder), parallel, Redactor(fleet)
    )


def run_named(
    names: Sequence[str],
    work: Callable[[str, Recorder], T],
    parallel: int,
    redact: Callable[[str], str],
    log: Callable[[str], None] = lambda _: None,
) -> list[Outcome[T]]:
    """Does the work for each name, which need not have a tenant file, and shows its progress.

    Its notes, warnings and errors are redacted, since a job's output is a log too. `log` gets each note.
    """
    width = max(map(len, names), default=0) + 1

    def run(name: str) -> Outcome[T]:
        recorder = Recorder(progress.TenantProgress(display, f"{name}:".ljust(width), redact, log))
        started, result, error = time.monotonic(), None, None
        try:
            result = work(name, recorder)
        except TenantryError as failure:
            error = redacted(failure, redact)
        seconds = time.monotonic() - started
        warnings = list(map(redact, recorder.warnings))
        return Outcome(
            name,
            result,
            error,
            recorder.changes,
            warnings,
            seconds,
            recorder.plan,
            recorder.effects,
            recorder.forecast,
        )

    signal.signal(signal.SIGTERM, _interrupt)
    with progress.live_display() as display, ThreadPoolExecutor(parallel) as pool:
        try:
            return list(pool.map(run, names))
        except KeyboardInterrupt:
            waiting.cancelled.set()
            terminal.say("Stopping, once any node in hand is back in service and Pulumi has recorded it.")
            raise


def redacted(error: TenantryError, redact: Callable[[str], str]) -> TenantryError:
    """Redacts the error's message in place, so that it keeps its class and with that its exit code."""
    error.args = (redact(str(error)),)
    return error


def _interrupt(*_: object) -> NoReturn:
    """Handles SIGTERM like Ctrl-C.

    A terminal sends Ctrl-C to Pulumi too, but SIGTERM comes to this process alone, so it is passed on.
    """
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if child.name() == "pulumi":
                child.send_signal(signal.SIGINT)
    raise KeyboardInterrupt


def finish(outcomes: Sequence[Outcome[Any]], code_if_no_error: int = exit_codes.OK) -> NoReturn:
    """Prints each tenant's error, and exits with the highest of their exit codes."""
    for outcome in outcomes:
        if outcome.error:
            terminal.say(f"\n{outcome.tenant}: {outcome.error}")
    sys.exit(max((exit_codes.of(outcome.error) for outcome in outcomes), default=0) or code_if_no_error)
