"""Runs one step at a time with live progress, so that Ctrl-C stops that step and not those after it."""

import threading
from collections.abc import Callable

from tenantry.automation import batch, terminal
from tenantry.automation.engine.events import Recorder
from tenantry.clients import waiting

# Does a step, and says what it saw.
Work = Callable[[Recorder], str]

_working = threading.Lock()


def execute(
    label: str, work: Work, redact: Callable[[str], str], log: Callable[[str], None] = lambda _: None
) -> str:
    def alone(_: str, recorder: Recorder) -> str:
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
