"""One tenant's stack, driven through the Automation API from a private project folder."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pulumi import automation

from automation.events import Recorder
from fleet.errors import TenantryError
from toolchain.tools import Tools

_PROJECT = Path(__file__).parent / "project"


@contextmanager
def workspace(tools: Tools, environment: Mapping[str, str]) -> Iterator[automation.LocalWorkspace]:
    """Pulumi writes to its project and to its home, so each run has its own of both."""
    os.environ.update(tools.environment())
    with tempfile.TemporaryDirectory(prefix="tenantry-") as folder:
        project, home = Path(folder, "project"), Path(folder, "home")
        shutil.copytree(_PROJECT, project)
        home.mkdir()
        (home / "plugins").symlink_to(tools.pulumi_home / "plugins")
        with explaining():
            yield automation.LocalWorkspace(str(project), str(home), env_vars=dict(environment))


def existing_stack(name: str, place: automation.LocalWorkspace) -> automation.Stack | None:
    try:
        return automation.Stack.select(name, place)
    except automation.StackNotFoundError:
        return None


@contextmanager
def explaining(recorder: Recorder | None = None) -> Iterator[None]:
    """The Automation API's errors are whole transcripts. This keeps the part that says what went wrong."""
    try:
        yield
    except automation.ConcurrentUpdateError as error:
        remedy = "If that run is dead, release its lock with `pulumi cancel` (docs/troubleshooting.md)."
        raise TenantryError(f"Another run holds this stack. {_last_words(error)}\n{remedy}") from None
    except automation.CommandError as error:
        raise TenantryError("\n".join(recorder.errors if recorder else ()) or _last_words(error)) from None


def _last_words(error: automation.CommandError) -> str:
    text = str(error).rpartition("\n stderr:")[2].strip().removeprefix("error: ")
    if "incorrect passphrase" in text:
        return "The passphrase does not open this stack. Use the one that it was made with."
    return text or "Pulumi stopped without saying why."
