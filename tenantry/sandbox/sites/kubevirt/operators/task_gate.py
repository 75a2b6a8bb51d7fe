"""Lets the faults on a task hold up a controller's work, without stopping its loop."""

import time

from tenantry.sandbox.faults import Faults

_RETRY_SECONDS = 1


class TaskGate:
    def __init__(self, faults: Faults, task: str) -> None:
        self._faults = faults
        self._task = task
        # When each held attempt ends, and whether it then succeeds.
        self._attempts: dict[str, tuple[float, bool]] = {}

    def lets_through(self, key: str) -> bool:
        if key not in self._attempts:
            if (fault := self._faults.for_task(self._task)) is None:
                return True
            succeeds = fault.effect == "delay"
            self._attempts[key] = (
                time.monotonic() + fault.delay + (0 if succeeds else _RETRY_SECONDS),
                succeeds,
            )
        return time.monotonic() >= self._attempts[key][0] and self._attempts.pop(key)[1]
