"""Runs the controller's periodic tasks and its workers.

The controller only says what is repeated and how often. Every thread and every wait is in this module.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

from tenantry.clients import waiting


@dataclass(frozen=True)
class PeriodicTask:
    name: str
    # It must not raise.
    step: Callable[[], None]
    # The seconds between two steps. It is asked each time, since a commit can change it.
    interval: Callable[[], float]
    # When this is set, the next step is taken early.
    trigger: threading.Event | None = None
    # The seconds after each step in which even the trigger has to wait.
    cooldown: float = 0
    # Whether it goes on during a shutdown, until the last run has ended.
    outlasts_runs: bool = False


class Scheduler(Protocol):
    def repeat(self, task: PeriodicTask) -> None:
        """Takes the task's first step at once, and further steps until `drain`."""

    def start_workers(self, count: int, work_on_next: Callable[[], bool]) -> None:
        """Has each of `count` workers call `work_on_next` until it returns False."""

    def executor(self, size: int) -> Executor:
        """Returns an executor for up to `size` calls at once."""

    def drain(self) -> None:
        """Waits for the workers to end, and then for the tasks that outlast them."""


class ThreadScheduler:
    """Gives each task and each worker a thread of its own."""

    def __init__(self) -> None:
        self._stopping, self._drained = threading.Event(), threading.Event()
        self._workers: list[threading.Thread] = []
        self._outlasting: list[threading.Thread] = []

    def repeat(self, task: PeriodicTask) -> None:
        ended = self._drained if task.outlasts_runs else self._stopping

        def loop() -> None:
            while not ended.is_set():
                if task.trigger:
                    task.trigger.clear()
                task.step()
                ended.wait(task.cooldown)
                (task.trigger or ended).wait(task.interval())

        thread = threading.Thread(target=loop, name=task.name, daemon=True)
        thread.start()
        if task.outlasts_runs:
            self._outlasting.append(thread)

    def start_workers(self, count: int, work_on_next: Callable[[], bool]) -> None:
        def loop() -> None:
            while work_on_next():
                pass

        self._workers = [threading.Thread(target=loop) for _ in range(count)]
        for worker in self._workers:
            worker.start()

    def executor(self, size: int) -> Executor:
        return ThreadPoolExecutor(size)

    def drain(self) -> None:
        self._stopping.set()
        waiting.cancelled.set()
        for worker in self._workers:
            worker.join()
        self._drained.set()
        for thread in self._outlasting:
            thread.join()
