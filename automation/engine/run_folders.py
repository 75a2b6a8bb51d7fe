"""Each Pulumi process gets a folder, and nothing of either outlives the run.

Pulumi starts its plugins in process groups of their own, so they survive a kill of ours. They are known
by a variable that names their folder. A folder is locked while its run lives, and the kernel lets go of
that lock however the run ends. Three parties tidy up: the run itself, a watcher that waits for this process
to die, and any later run.
"""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import filelock
import psutil

VARIABLE = "TENANTRY_RUN"

_PREFIX = "tenantry-run-"
_LOCK = "lock"
_GRACE_SECONDS = 3


@contextmanager
def new() -> Iterator[Path]:
    """Makes a run's folder. Afterwards it ends the run's processes and deletes the folder."""
    _watch_this_process()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    with filelock.FileLock(folder / "draft", thread_local=False):
        try:
            # Only now that it is held does the lock get the name that others try.
            (folder / "draft").rename(folder / _LOCK)
            yield folder
        finally:
            _clear(folder)


def clear_abandoned() -> None:
    """Ends the processes and deletes the folders of this user's runs that have died."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError, filelock.Timeout):
            if path.lstat().st_uid == os.getuid():
                with filelock.FileLock(path, blocking=False):
                    _clear(path.parent)


def _clear(folder: Path) -> None:
    # Twice, for what a process starts just as it is ended.
    for end in (psutil.Process.terminate, psutil.Process.kill, psutil.Process.kill):
        if not (processes := list(started_for(folder))):
            break
        for process in processes:
            with suppress(psutil.Error):
                end(process)
        _await(processes)
    shutil.rmtree(folder, ignore_errors=True)


def started_for(folder: Path) -> Iterator[psutil.Process]:
    """Finds the processes of the run that has this folder, whoever their parent is by now."""
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).environ().get(VARIABLE) == str(folder):
                yield process


def _await(processes: list[psutil.Process]) -> None:
    """Waits a moment for the processes to end. A zombie counts as ended."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(lives, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@cache
def _watch_this_process() -> None:
    """Starts a process that clears up after this one if it is killed."""
    watcher = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"TMPDIR": tempfile.gettempdir(), "PYTHONPATH": os.environ.get("PYTHONPATH", "")},
        start_new_session=True,
    )
    atexit.register(watcher.communicate, b"done")


if __name__ == "__main__" and not sys.stdin.read():
    # The pipe may close a moment before the locks do.
    for pause in (0, 0.2):
        time.sleep(pause)
        clear_abandoned()
