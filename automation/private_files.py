"""Writes files that hold a secret."""

import os
import tempfile
from pathlib import Path

from tenantry.fleet.errors import InputError


def write(path: Path, content: str, *, keep_existing: bool = False) -> None:
    """Writes a file atomically, readable by its owner alone. With `keep_existing`, an existing file stays."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tenantry-") as folder:
            draft = Path(folder) / "draft"
            draft.touch(0o600)
            draft.write_text(content)
            if keep_existing:
                # Unlike a rename, this fails if the file exists.
                os.link(draft, path)
            else:
                draft.replace(path)
    except FileExistsError:
        pass
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
