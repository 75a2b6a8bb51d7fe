"""Runs one step at a time with live progress, so that Ctrl-C stops that step and not those after it."""

import threading
from collections.abc import Callable

from tenantry.automation import batch, terminal
from tenantry.automation.engine.events import Change, Listener, Recorder
from tenantry.clients import waiting

# Does a step, and says what it saw.
Work = Callable[[Recorder], str]

_working = threading.Lock()


def execute(
    label: str,
    work: Work,
    redact: Callable[[str], str],
    shows: Callable[[str], bool],
    log: Callable[[str], None] = lambda _: None,
) -> str:
    """Does the work, and returns what it saw. Only the notes that `shows` accepts are shown and logged."""

    def alone(_: str, recorder: Recorder) -> str:
        recorder.listener = _FilteringListener(recorder.listener, shows)
        with _working:
            return work(recorder)

    # After a second Ctrl-C, the last step may still be stopping.
    with _working:
        waiting.cancelled.clear()
    (outcome,) = batch.run_named([label], alone, 1, redact, log)
    if outcome.error:
        terminal.say(f"{label}: failed. {outcome.error}")
        raise outcome.error
    terminal.say(f"{label}: {outcome.result} ({outcome.seconds:.0f} s)")
    return str(outcome.result)


class _FilteringListener:
    def __init__(self, listener: Listener, shows: Callable[[str], bool]) -> None:
        self._listener, self._shows = listener, shows

    def began(self, action: str, cause: str) -> None:
        self._listener.began(action, cause)

    def started(self, change: Change) -> None:
        self._listener.started(change)

    def ended(self, change: Change, seconds: float, *, ok: bool) -> None:
        self._listener.ended(change, seconds, ok=ok)

    def note(self, message: str) -> None:
        if self._shows(message):
            self._listener.note(message)
