"""Stops one tenant's run from another thread."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tenantry.automation.engine import run_folders
from tenantry.clients import waiting
from tenantry.clients.waiting import TemporaryError

# How long a stopped run may take to record the steps that are under way, such as an import.
RECORD_SECONDS = 90
# A grace that also lets it bring the node in hand back into service.
FINISH_AND_RECORD_SECONDS = waiting.FINISH_SECONDS + RECORD_SECONDS


class StoppedError(TemporaryError):
    """A run was stopped on purpose, which is no failure of the tenant's."""

    pass


class Cancellation:
    def __init__(self, *, detaches: bool = False) -> None:
        # Whether Pulumi is kept from the terminal's Ctrl-C. A caller that answers Ctrl-C with `cancel` needs
        # that, since a second interrupt makes Pulumi quit without recording anything.
        self.detaches = detaches
        self.reason: str | None = None
        self._kill_at = float("inf")
        self._folders: set[Path] = set()

    def cancel(self, reason: str, grace: float) -> None:
        """Interrupts Pulumi, which gets `grace` seconds to record the steps under way before it is killed.

        The rollout finishes the node in hand only for as long as more than RECORD_SECONDS are left.
        """
        self._kill_at = min(self._kill_at, time.monotonic() + grace)
        is_first, self.reason = self.reason is None, self.reason or reason
        if is_first:
            threading.Thread(target=self._stop, daemon=True).start()

    @property
    def error(self) -> StoppedError | None:
        reason = self.reason or (waiting.cancelled.is_set() and "Tenantry was told to stop")
        return StoppedError(f"The run was stopped: {reason}.") if reason else None

    def check(self) -> None:
        """Raises if the run has been cancelled."""
        if error := self.error:
            raise error

    @contextmanager
    def on(self, folder: Path) -> Iterator[None]:
        """Makes a cancellation reach the processes of this run folder, for as long as the block lasts."""
        self._folders.add(folder)
        try:
            self.check()
            yield
        finally:
            self._folders.discard(folder)

    def _stop(self) -> None:
        asked: set[psutil.Process] = set()
        while folders := list(self._folders):
            for process in (each for folder in folders for each in run_folders.started_for(folder)):
                with suppress(psutil.Error):
                    if time.monotonic() >= self._kill_at:
                        process.kill()
                    elif process not in asked and process.name() == "pulumi":
                        process.send_signal(signal.SIGINT)
                        asked.add(process)
                    elif time.monotonic() >= self._kill_at - RECORD_SECONDS and _is_our_provider(process):
                        process.send_signal(waiting.ABORT_SIGNAL)
            time.sleep(0.2)


def _is_our_provider(process: psutil.Process) -> bool:
    return "tenantry.provider" in process.cmdline()
