"""Holds Pulumi's lock on a stack while the runner itself works on the tenant.

Pulumi has no command for that. So an update is begun whose program only waits, and then fails. The lock is
therefore Pulumi's own: it works on every backend, and holds plain `pulumi` off too. If this process is
killed, the program stops waiting and Pulumi lets go. If Pulumi is killed as well, its lock is lifted like
that of any dead run.
"""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import filelock
from pulumi import automation

from tenantry.automation.engine.state.locks import StaleLockBreaker
from tenantry.automation.engine.workspace import environment_of
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.schema.state import is_pulumi_cloud

_PROGRAM = Path(__file__).with_name("holding_program.py")
_POLL_SECONDS = 0.05


@contextmanager
def holding(stack: automation.Stack, lock_breaker: StaleLockBreaker) -> Iterator[Callable[[], None]]:
    """Takes the lock, and yields a check that raises once it is lost. It uses up the stack's workspace."""
    folder = Path(stack.workspace.work_dir)
    shutil.copy(_PROGRAM, folder / "__main__.py")
    # The order matters: the program is let go before Pulumi is waited for.
    with ThreadPoolExecutor(1) as pool, filelock.FileLock(folder / "wait"):

        def take() -> Future[None]:
            update = pool.submit(_run_waiting_update, stack)
            while not (folder / "waiting").exists():
                if wait([update], _POLL_SECONDS).done:
                    update.result()
                    raise TemporaryError("Pulumi ended before it had locked the stack.")
            return update

        update = lock_breaker.retry_after_stale_lock(stack, take)

        def check() -> None:
            if update.done():
                raise TemporaryError("The Pulumi process that held the stack's lock has ended.")

        yield check


def _run_waiting_update(stack: automation.Stack) -> None:
    project = stack.workspace
    environment = environment_of(project)
    # A backend of one's own is locked from the preview on, which writes nothing. Pulumi Cloud locks only for
    # the update itself. With a target that matches nothing, that cannot change a resource either.
    is_cloud = is_pulumi_cloud(environment.get("PULUMI_BACKEND_URL", ""))
    options = ["--yes", f"--skip-preview={str(is_cloud).lower()}", "--target", "urn:pulumi:**::nothing"]
    project.pulumi_command.run(["up", *options, "--stack", stack.name], project.work_dir, environment)
