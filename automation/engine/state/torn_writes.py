"""Pulumi's file backend opens some files before it fills them. One that a kill left empty stops every run."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tenantry.automation.engine.state.backend import Backend


def clear_for_reading(backend: Backend, stack: str) -> None:
    """Deletes empty sidecar files. Pulumi needs nothing in them, so a run that is writing one is unharmed."""
    if backend.folder:
        files = backend.folder / ".pulumi/meta.yaml", *backend.checkpoints_of(stack)
        _delete_empty(Path(f"{file}.attrs") for file in files)


def clear_for_writing(backend: Backend, stack: str) -> None:
    """Deletes the empty drafts of locks. A run that was about to take one fails, and has changed nothing."""
    if backend.folder:
        locks = backend.folder / ".pulumi/locks/organization/tenantry" / stack
        with suppress(OSError):
            _delete_empty(locks.glob("*.tmp"))


def _delete_empty(paths: Iterable[Path]) -> None:
    for path in paths:
        # If it matters, Pulumi says what is wrong with the folder.
        with suppress(OSError):
            if not path.stat().st_size:
                path.unlink()
