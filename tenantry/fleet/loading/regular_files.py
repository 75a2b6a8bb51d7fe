"""Reads a fleet's file without waiting for a pipe, opening a device, or taking in more than the limit."""

import errno
import os
import stat
from pathlib import Path

from tenantry.fleet.document import MAX_BYTES


def read_limited(path: Path) -> bytes:
    """Returns a file's bytes, up to one more than the limit. Anything but a file raises an OSError."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "it is a folder, a pipe or a device; replace it with a file", str(path))
    # It may have been replaced by a pipe since.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        return file.read(MAX_BYTES + 1) or b""
