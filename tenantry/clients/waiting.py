"""Waits for something to come right, and says what was still wrong if it never does."""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.fleet.errors import TenantryError, bullet_list

_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 2.0
# The pause just after a problem has gone, and the seconds in which it then grows by one.
_SOON_PAUSE, _SLOWING = 0.3, 10
_QUIET_SECONDS = 5

Progress = Callable[[str], None]
# Progress that starts with this is kept on the screen.
WARNING = "warning: "

# Set when the run is being stopped, which ends every wait in this process but those that are `finishing`.
cancelled = threading.Event()
# Set when those must end too.
aborted = threading.Event()
# The longest that they may go on after the run is cancelled.
FINISH_SECONDS = 300
# Tells the provider, from another process, to abort.
ABORT_SIGNAL = signal.SIGUSR1

_is_finishing = ContextVar("is_finishing", default=False)


class TemporaryError(TenantryError):
    """Says that a call failed, but may well work a little later."""


def abort() -> None:
    """Ends every wait in this process."""
    aborted.set()
    cancelled.set()


@contextmanager
def finishing() -> Iterator[None]:
    """Lets this thread's waits outlast a cancellation, for work that must not be left half done."""
    token = _is_finishing.set(True)
    try:
        yield
    finally:
        _is_finishing.reset(token)


def interrupt() -> threading.Event:
    """Returns the event that ends this thread's waits."""
    return aborted if _is_finishing.get() else cancelled


def refuse_if_cancelled(next_step: str) -> None:
    if cancelled.is_set():
        raise TenantryError(f"The run was stopped before {next_step}.")


def wait_until(
    problems: Callable[[], Sequence[str]],
    deadline: float,
    heading: str,
    progress: Progress = lambda _: None,
    clock: Clock = SYSTEM_CLOCK,
) -> None:
    """Polls `problems` until it returns none. At the deadline, fails with those that remain under `heading`.

    `deadline` is a time of day, as from Clock.time(), because processes share it.
    """
    started = reported_at = clock.monotonic()
    reported, fewest, improved_at = None, 0, -math.inf
    while True:
        is_last = clock.time() >= deadline
        try:
            remaining = problems()
        except TemporaryError as error:
            remaining = [str(error)]
        if not remaining:
            return
        if is_last:
            raise TenantryError(bullet_list(heading, remaining))
        others = f" (and {len(remaining) - 1} more)" if len(remaining) > 1 else ""
        summary = f"waiting: {remaining[0].partition(': ')[0]}{others}"
        if summary != reported and clock.monotonic() - reported_at > _QUIET_SECONDS:
            reported, reported_at = summary, clock.monotonic()
            progress(summary)
        now = clock.monotonic()
        if len(remaining) < fewest:
            improved_at = now
        fewest = min(fewest or len(remaining), len(remaining))
        # Polling adds at most a fortieth to any wait. Once a problem has gone, others tend to follow soon.
        pause = min((now - started) / 40, (now - improved_at) / _SLOWING + _SOON_PAUSE, _LONGEST_PAUSE)
        if clock.sleep(max(_FIRST_PAUSE, pause), interrupt()):
            raise TenantryError(bullet_list("The run was stopped while it waited.", remaining))
