"""Pulumi's lock on a stack. `pulumi cancel` lifts anyone's, so the holder must be known to be dead."""

import hashlib
import re
import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import filelock
import psutil
from pulumi import automation

from tenantry.automation.engine.run_folders import lives
from tenantry.clients.waiting import TemporaryError
from tenantry.toolchain import cache

T = TypeVar("T")

_HOLDER = re.compile(r"created by (\S*)@(\S+) \(pid (\d+)\) at (\S+)")
# The lock's time is rounded, and a process's is worked out from the time of the boot.
_SLACK_SECONDS = 3


class HeldError(TemporaryError):
    code = "stack-held"


@dataclass(frozen=True)
class Holder:
    user: str
    host: str
    pid: int
    since: datetime

    def __str__(self) -> str:
        return f"{self.user}@{self.host}, process {self.pid}, since {self.since.isoformat()}"

    @property
    def has_ended(self) -> bool:
        """Whether the process has ended. This is meaningful only if it ran on this machine."""
        try:
            process = psutil.Process(self.pid)
            return not lives(process) or process.create_time() > self.since.timestamp() + _SLACK_SECONDS
        except psutil.NoSuchProcess:
            return True


def holders_in(message: str) -> list[Holder]:
    """Reads the locks' holders out of Pulumi's error message."""
    return [
        Holder(user, host, int(pid), datetime.fromisoformat(since))
        for user, host, pid, since in _HOLDER.findall(message)
    ]


@contextmanager
def exclusive_lock(backend: str, stack: str) -> Iterator[None]:
    """Holds a stack against this machine's other runs.

    Without it, two runs could find the same stale lock, and the second would lift the first one's.
    """
    path = cache.root() / "stacks" / hashlib.sha256(f"{backend} {stack}".encode()).hexdigest()[:32]
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path, blocking=False).acquire()
    except filelock.Timeout:
        raise HeldError("Another run of Tenantry on this machine holds this stack. Let it finish.") from None
    with lock:
        yield


@dataclass(frozen=True)
class StaleLockBreaker:
    """Lifts Pulumi's lock on a stack if its holder is known to be dead."""

    report: Callable[[str], None]
    # The machines whose Lease has lapsed, and when this one took it over. They stopped their runs before.
    lapsed_hosts: Collection[str] = ()
    taken_over: float = 0

    def retry_after_stale_lock(self, stack: automation.Stack, operation: Callable[[], T]) -> T:
        """Runs the operation. If only dead runs' locks stop it, lifts those and runs it once more."""
        try:
            return operation()
        except automation.ConcurrentUpdateError as error:
            holders = holders_in(str(error))
            if not (holders and all(map(self.is_dead, holders))):
                raise
        self.report(f"lifting the lock of a run that is dead ({holders[0]})")
        stack.cancel()
        return operation()

    def is_dead(self, holder: Holder) -> bool:
        if holder.host == socket.gethostname():
            return holder.has_ended
        return holder.host in self.lapsed_hosts and holder.since.timestamp() < self.taken_over
