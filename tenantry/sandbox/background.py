"""Helpers for the tasks and child processes that make up a sandbox. None outlives its owner."""

import asyncio
import ctypes
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

Work = Coroutine[Any, Any, Any]

_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)
# The event loop holds tasks only weakly.
_DETACHED: set[asyncio.Task[Any]] = set()

log = logging.getLogger("sandbox")


def start(work: Work) -> asyncio.Task[Any]:
    def report(task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and task.exception():
            log.error("A task of the sandbox crashed", exc_info=task.exception())

    task = asyncio.create_task(work)
    task.add_done_callback(report)
    return task


def detach(work: Work) -> None:
    """Starts a task that ends by itself, or with the sandbox."""
    _DETACHED.add(task := start(work))
    task.add_done_callback(_DETACHED.discard)


async def stop(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)


@asynccontextmanager
async def running(*work: Work) -> AsyncIterator[None]:
    tasks = list(map(start, work))
    try:
        yield
    finally:
        await stop(*tasks)


async def first_of(*work: Work) -> Any:
    """Returns or raises what the first to end does, and stops the others."""
    tasks = list(map(asyncio.create_task, work))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        await stop(*tasks)
        for task in tasks:
            if not task.cancelled():
                task.exception()


async def until(condition: Callable[[], object], pause: float = 0.2) -> None:
    while not condition():
        await asyncio.sleep(pause)


async def forever() -> NoReturn:
    while True:
        await asyncio.Event().wait()


async def supervise(command: Sequence[str], output: Path, cwd: Path | None = None) -> NoReturn:
    """Keeps a program running. Stopping it is a power cut: it gets no time to tidy up."""
    output.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with output.open("ab") as file:
            process = await asyncio.create_subprocess_exec(
                *command,
                cwd=cwd,
                stdout=file,
                stderr=file,
                stdin=asyncio.subprocess.DEVNULL,
                preexec_fn=_die_with_parent,
            )
        try:
            log.warning("%s exited with %s; see %s", command[0], await process.wait(), output)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        await asyncio.sleep(2)


async def run_command(
    *command: str, given: bytes = b"", environment: Mapping[str, str] | None = None
) -> tuple[bool, str]:
    """Runs a command. Returns whether it succeeded, with its stdout if it did and its stderr if not."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, preexec_fn=_die_with_parent
    )
    try:
        output, messages = await process.communicate(given)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return process.returncode == 0, (messages if process.returncode else output).decode()


def _die_with_parent() -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
