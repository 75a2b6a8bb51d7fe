"""Temporary files that have no name, so that nothing is left of them however this process dies."""

import os
import sys
import tempfile
from pathlib import Path
from typing import IO


def holding(content: bytes) -> IO[bytes]:
    """Returns an open file with a small secret. On Linux it is in memory, and on no disk."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        file: IO[bytes] = os.fdopen(os.memfd_create("tenantry"), "w+b")
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(content)
    file.flush()
    file.seek(0)
    return file


def path_of(file: IO[bytes]) -> Path:
    """Returns a path that opens the file in this process, and in a child that inherits its descriptor.

    On macOS, whoever opens it shares the file's position.
    """
    return Path(f"/dev/fd/{file.fileno()}")
