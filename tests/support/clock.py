"""A clock on which waiting takes no real time."""

import threading
from datetime import UTC, datetime

from tenantry.clients.clock import Clock

START = datetime(2026, 1, 5, 12, tzinfo=UTC)


class SimulatedClock(Clock):
    """Moves only when something sleeps on it, or when a test calls `advance`."""

    def __init__(self, start=START):
        self._start = start.timestamp()
        self._elapsed = 0.0
        self._lock = threading.Lock()

    def time(self):
        return self._start + self._elapsed

    def monotonic(self):
        return self._elapsed

    def sleep(self, seconds, interrupt=None):
        if interrupt and interrupt.is_set():
            return True
        self.advance(seconds)
        return False

    def advance(self, seconds):
        with self._lock:
            self._elapsed += max(seconds, 0)
