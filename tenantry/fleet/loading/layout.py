"""The folders of a fleet, and which of their files a tenant may include."""

import os
import posixpath
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from tenantry.fleet import sops_files
from tenantry.fleet.document import MAX_BYTES, with_one_bom
from tenantry.fleet.findings import quoted
from tenantry.fleet.loading.regular_files import read_limited

TENANTS, PROFILES, FILES, SHARED = "tenants", "profiles", "files", "shared"
SECRETS = sops_files.FOLDER
# The key that names profiles. No model has it, since it is gone once they are merged.
EXTENDS = "extends"
# Of each folder in files/. A tenant fills its own, and the runner copies them all for each commit.
MAX_FOLDER_ENTRIES = 1000
MAX_FOLDER_BYTES = 16 * 2**20
# How many steps the path of a file in files/ may have, from the fleet's folder.
MAX_PATH_STEPS = 8

_MAX_PATH_LENGTH = 300


class IncludeError(Exception):
    """A file cannot be included. The message says why, and nothing about what is outside files/."""


class IncludedFiles:
    """Reads from one fleet's files/. It lists each folder and reads each file only once."""

    def __init__(self, fleet: Path) -> None:
        self.fleet = fleet
        self._listings: dict[str, list[Path] | None] = {}
        self._sources: dict[PurePosixPath, bytes] = {}

    def read(self, written: str, owner: str) -> tuple[PurePosixPath, bytes]:
        """Returns the resolved path and the bytes of `@written`. `owner` is a tenant, or else `SHARED`."""
        owners = dict.fromkeys([owner, SHARED])
        allowed = " or ".join(f"{FILES}/{each}/" for each in owners)
        path = _from_fleet(written, owner)
        if not (written.isprintable() and len(written) <= _MAX_PATH_LENGTH and _owner_of(path) in owners):
            raise IncludeError(
                f"{quoted(written)} is not a file in {allowed}; {self._remedy(written, owner)}"
            )
        if not (resolved := resolved_in_files(self.fleet, path)) or _owner_of(resolved) not in owners:
            raise IncludeError(
                f"{path} is reached by a link that leads to no file in {allowed}; mend or replace the link"
            )
        if len(resolved.parts) > MAX_PATH_STEPS:
            raise IncludeError(f"the path {resolved} has more than {MAX_PATH_STEPS} steps; move the file up")
        if self._listing(resolved.parts[1]) is None:
            raise IncludeError(
                f"{FILES}/{resolved.parts[1]} must be a folder of at most {MAX_FOLDER_ENTRIES:,} files and "
                f"{MAX_FOLDER_BYTES // 2**20} MiB; remove what is not included"
            )
        try:
            if resolved not in self._sources:
                self._sources[resolved] = with_one_bom(read_limited(self.fleet / resolved))
        except FileNotFoundError:
            raise IncludeError(f"there is no file {resolved}; {self._remedy(written, owner)}") from None
        except OSError as error:
            raise IncludeError(f"{resolved} cannot be read: {error.strerror}") from None
        return resolved, self._sources[resolved]

    def _listing(self, owner: str) -> list[Path] | None:
        if owner not in self._listings:
            is_there = not (self.fleet / FILES).is_symlink()
            self._listings[owner] = entries_in(self.fleet / FILES / owner) if is_there else []
        return self._listings[owner]

    def _remedy(self, written: str, owner: str) -> str:
        stem = PurePosixPath(written.replace("\\", "/")).stem.lower()
        entries = (path for each in (owner, SHARED) for path in self._listing(each) or ())
        for path in (each for each in entries if each.stem.lower() == stem):
            if not (path.is_symlink() or path.is_dir()):
                return f'put it there, or did you mean "@{path.relative_to(self.fleet).as_posix()}"?'
        return "put it there"


def _from_fleet(written: str, owner: str) -> PurePosixPath:
    """Returns a path from the fleet's folder. An editor completes one from tenants/, as `../files/`."""
    path = posixpath.normpath(written)
    if path.startswith((f"{FILES}/", f"../{FILES}/")):
        return PurePosixPath(path.removeprefix("../"))
    return PurePosixPath(posixpath.normpath(posixpath.join(FILES, owner, path)))


def _owner_of(path: PurePosixPath) -> str | None:
    return path.parts[1] if len(path.parts) > 2 and path.parts[0] == FILES else None


def resolved_in_files(fleet: Path, path: PurePosixPath) -> PurePosixPath | None:
    """Resolves the links in a path within files/. Returns None if one leads out of files/, or nowhere."""
    if not any(os.path.islink(fleet / each) for each in (path, *path.parents[:-1])):  # noqa: PTH114
        return path
    # The system gives up on a long chain of links, which `realpath` would follow to its end.
    if not os.path.exists(fleet / path):  # noqa: PTH110
        return None
    root, real = os.path.realpath(fleet), PurePosixPath(os.path.realpath(fleet / path))
    return real.relative_to(root) if real.is_relative_to(PurePosixPath(root, FILES)) else None


def entries_in(folder: Path) -> list[Path] | None:
    """Lists one of the folders in files/, each parent first. Returns None if it is too full, or is a file."""
    try:
        if not stat.S_ISDIR(mode := folder.lstat().st_mode):
            return [] if stat.S_ISLNK(mode) else None
    except OSError:
        return []
    found = list(islice(_walk(folder, MAX_PATH_STEPS - 2), MAX_FOLDER_ENTRIES + 1))
    return sorted(path for path, _ in found) if is_within_limits([size for _, size in found]) else None


def is_within_limits(sizes: list[int]) -> bool:
    """Says whether one of the folders in files/ may hold entries of these sizes."""
    # A larger file is never read.
    total = sum(size for size in sizes if size <= MAX_BYTES)
    return len(sizes) <= MAX_FOLDER_ENTRIES and total <= MAX_FOLDER_BYTES


def _walk(folder: Path, levels: int) -> Iterator[tuple[Path, int]]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                yield Path(entry), 0 if is_folder else entry.stat(follow_symlinks=False).st_size
                if is_folder and levels > 1:
                    yield from _walk(Path(entry), levels - 1)
    except OSError:
        return  # including a file from there says what is wrong
