"""Puts files into the Pulumi project's folder, which runs for several stacks may share."""

import os
from collections.abc import Callable
from pathlib import Path

from tenantry.fleet.errors import InputError


def put(path: Path, make: Callable[[Path], object]) -> None:
    """Has `make` create a draft, which then takes the path in one step."""
    draft = path.with_suffix(f".{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A killed run may have left one, and in a container each run has the same process id.
        draft.unlink(missing_ok=True)
        make(draft)
        draft.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path.absolute()}: {error.strerror}. Run from a writable folder."
        ) from None
