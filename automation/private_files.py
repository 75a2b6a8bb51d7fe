"""Files that hold a secret: readable by their owner alone, and never half written."""

import os
import tempfile
from pathlib import Path

from tenantry.fleet.errors import InputError


def write(path: Path, content: str, *, keep_existing: bool = False) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tenantry-") as folder:
            draft = Path(folder) / "draft"
            draft.touch(0o600)
            draft.write_text(content)
            (os.link if keep_existing else os.replace)(draft, path)
    except FileExistsError:
        pass
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
