"""The queue of tenants' names.

A name is in it once, at its most urgent priority, and is never handed out while it is being worked on.
At most half of the workers do background work, so that tenants which keep failing leave room for a commit.
"""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum


class Priority(IntEnum):
    REQUEST = 0
    COMMIT = 1
    # Only its conditions have changed, which takes a moment to record.
    STATUS = 2
    # A retry, a backup, healing or a correction of drift.
    BACKGROUND = 3
    # A periodic full refresh.
    ROUTINE = 4


class Queue:
    def __init__(self, workers: int) -> None:
        self._max_background = max(1, workers // 2)
        self._waiting: dict[str, tuple[Priority, int]] = {}
        self._taken: dict[str, Priority] = {}
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, name: str, priority: Priority) -> None:
        with self._changed:
            before, place = self._waiting.get(name) or (priority, next(self._order))
            self._waiting[name] = min(before, priority), place
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def is_taken(self, name: str) -> bool:
        return name in self._taken

    @contextmanager
    def take(self) -> Iterator[tuple[str, Priority] | None]:
        """Waits for a name, and holds it until the block ends. Yields None once the queue is closed."""
        with self._changed:
            while not self._is_closed and (name := self.next_up()) is None:
                self._changed.wait()
            if self._is_closed or name is None:
                taken = None
            else:
                self._taken[name] = self._waiting.pop(name)[0]
                taken = name, self._taken[name]
        try:
            yield taken
        finally:
            with self._changed:
                self._taken.pop(taken[0] if taken else "", None)
                self._changed.notify_all()

    def next_up(self) -> str | None:
        """Returns the name that a free worker would get, if there is one."""
        busy = list(self._taken.values())
        # A full refresh is heavy, so they go one by one.
        lowest = Priority.BACKGROUND if Priority.ROUTINE in busy else Priority.ROUTINE
        if sum(each > Priority.STATUS for each in busy) >= self._max_background:
            lowest = Priority.STATUS
        free = (
            name
            for name, (priority, _) in self._waiting.items()
            if priority <= lowest and name not in self._taken
        )
        return min(free, key=self._waiting.__getitem__, default=None)
