"""Paces a cloud client's polls and retries. A run that is being stopped ends every wait."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, TypeVar

from tenantry.clients import waiting
from tenantry.clients.clock import Clock
from tenantry.fleet.errors import TenantryError

T = TypeVar("T")

_ATTEMPTS = 3


class PacedClient:
    """In each method, `awaited` ends the sentence "The run waits for ..."."""

    title: ClassVar[str]
    # The seconds between one poll and the next. The last is used from then on.
    pauses: ClassVar[Sequence[float]]
    clock: Clock

    def polls(self, awaited: str, seconds: int) -> Iterator[int]:
        """Counts from 0: at once, and then after ever longer pauses. Raises when the time is up."""
        deadline = self.clock.monotonic() + seconds
        for count in itertools.count():
            yield count
            if self.clock.monotonic() > deadline:
                raise TenantryError(f"Waited {seconds // 60} minutes for {awaited}. Run again later.")
            self.pause(count, awaited)

    def retrying(self, step: Callable[[], T], may_pass: Callable[[TenantryError], bool]) -> T:
        """Runs a step again after a failure that may pass. A step that creates must begin by reading."""
        for attempt in range(1, _ATTEMPTS):
            try:
                return step()
            except TenantryError as error:
                if not may_pass(error):
                    raise
            self.sleep(attempt / 2, f"{self.title} to answer")
        return step()

    def pause(self, polls: int, awaited: str) -> None:
        """Sleeps between two polls, for longer the more there have been."""
        self.sleep(self.pauses[min(polls, len(self.pauses) - 1)], awaited)

    def sleep(self, seconds: float, awaited: str) -> None:
        if self.clock.sleep(seconds, waiting.interrupt()):
            raise TenantryError(f"The run was stopped while it waited for {awaited}.")
