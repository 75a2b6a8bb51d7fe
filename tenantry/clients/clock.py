"""Tells the time and sleeps. Code that waits takes a Clock, so that its caller decides how time passes."""

import threading
import time
from datetime import UTC, datetime


class Clock:
    """Reads the machine's own clocks."""

    def time(self) -> float:
        """Returns the time of day in seconds since the epoch, which other processes share."""
        return time.time()

    def now(self) -> datetime:
        """Returns the time of day in UTC."""
        return datetime.fromtimestamp(self.time(), UTC)

    def monotonic(self) -> float:
        """Returns seconds that never go back, for measuring how long something takes."""
        return time.monotonic()

    def sleep(self, seconds: float, interrupt: threading.Event | None = None) -> bool:
        """Sleeps for `seconds`, or until `interrupt` is set. Returns whether it is set."""
        return (interrupt or threading.Event()).wait(seconds)


SYSTEM_CLOCK = Clock()
