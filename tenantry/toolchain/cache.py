"""The per-user cache that every checkout and installation shares.

An entry is named after what went into it, is filled under a lock, and counts only once its marker
exists. So concurrent installs wait for each other, and a killed one is simply done again.
"""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

Report = Callable[[str], None]


class ToolchainError(Exception):
    """A program could not be installed."""


def root() -> Path:
    return Path(os.environ.get("TENANTRY_CACHE") or platformdirs.user_cache_dir("tenantry")).absolute()


def entry(name: str, *ingredients: object) -> Path:
    return root() / f"{name}-{hashlib.sha256(repr(ingredients).encode()).hexdigest()[:12]}"


def is_filled(folder: Path) -> bool:
    return (folder / ".complete").exists()


def fill(folder: Path, install: Callable[[Path], None], report: Report = print) -> Path:
    if is_filled(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(f"{folder}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            report(f"Waiting for another process, which is installing {folder}")
        else:
            lock.release()
        with lock:
            if not is_filled(folder):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                install(folder)
                (folder / ".complete").touch()
    except OSError as error:
        raise ToolchainError(
            f"Cannot fill {folder}: {error}. Set TENANTRY_CACHE to a writable folder with free space."
        ) from error
    return folder
