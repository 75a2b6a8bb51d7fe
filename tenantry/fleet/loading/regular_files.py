"""Reads a fleet's files without waiting for a pipe, opening a device, or taking in more than the limit."""

import errno
import os
import stat
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from tenantry.fleet.document import MAX_BYTES, Document, parse
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import invalid_file

SUFFIXES = (".yaml", ".yml")


def yaml_files_in(folder: Path, only: str = "") -> dict[str, list[Path]]:
    """Returns a folder's YAML files by their names without a suffix, or just those of one name."""
    files = defaultdict(list)
    for path in sorted(folder.glob(f"{only}.*" if only else "*"), key=lambda each: each.name):
        if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
            files[path.stem].append(path)
    return dict(files)


def read_document(paths: list[Path], known: Document | None = None) -> Document:
    """Parses the one file of a name, unless it has the bytes of `known`. Raises a `FileError`."""
    path, *duplicates = paths
    if duplicates:
        raise FileError([invalid_file(path, f"{duplicates[0].name} exists too; keep one")])
    try:
        raw = read_limited(path)
    except OSError as error:
        raise FileError([invalid_file(path, f"cannot be read: {error.strerror}")]) from error
    return replace(known, file=path) if known and known.source == raw else parse(path, raw)


def read_limited(path: Path) -> bytes:
    """Returns a file's bytes, up to one more than the limit. Anything but a file raises an OSError."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "it is a folder, a pipe or a device; replace it with a file", str(path))
    # It may have been replaced by a pipe since.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        return file.read(MAX_BYTES + 1) or b""
