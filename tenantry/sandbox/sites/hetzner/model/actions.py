"""Runs actions, which are the changes that take time.

An action ends when a client asks about it, or else after `seconds`. So a client that waits for its actions
is never kept waiting, and one that does not wait meets `locked`. A fault's delay holds it in either case.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from tenantry.sandbox.faults import Fault, Faults
from tenantry.sandbox.sites.hetzner.model.errors import STATUS_OF
from tenantry.sandbox.sites.hetzner.model.resources import Action, now

Step = Callable[[], object]

_RECHECK_SECONDS = 0.05


def nothing() -> None:
    """Is the step of an action that has nothing to do, or nothing to undo."""


@dataclass
class _Running:
    work: Step
    undo: Step
    after: Action | None
    fault: Fault | None
    not_before: float


class Actions:
    def __init__(self, faults: Faults) -> None:
        self.seconds: float = 1
        self._faults = faults
        self._running: dict[Action, _Running] = {}

    def start(self, action: Action, work: Step, undo: Step, after: Action | None) -> None:
        """Has `work` done when the action ends, or `undo` if it fails. It fails if `after` does."""
        fault = self._faults.for_task(action.command)
        delay = fault.delay if fault else 0
        self._running[action] = _Running(work, undo, after, fault, time.monotonic() + delay)
        asyncio.get_running_loop().call_later(max(self.seconds, delay), self._end_when_due, action)

    def poll(self, action: Action) -> None:
        running = self._running.get(action)
        if running is None:
            return
        if running.after:
            self.poll(running.after)
        if running.after not in self._running and time.monotonic() >= running.not_before:
            self.end(action)

    def end(self, action: Action) -> None:
        """Ends the action now, if it still runs."""
        running = self._running.pop(action, None)
        if running is None:
            return
        effect = running.fault.effect if running.fault else None
        if running.after and running.after.error:
            action.error = ("action_failed", f"{running.after.command} failed")
        elif running.fault and effect == "fail":
            message = running.fault.message
            action.error = (message if message in STATUS_OF else "action_failed", message)
        action.finished = now()
        if action.error or effect == "ignore":
            running.undo()
        else:
            running.work()

    def end_all(self) -> None:
        for action in list(self._running):
            self.end(action)

    def abandon_all(self) -> None:
        self._running.clear()

    def _end_when_due(self, action: Action) -> None:
        self.poll(action)
        if action in self._running:
            asyncio.get_running_loop().call_later(_RECHECK_SECONDS, self._end_when_due, action)
