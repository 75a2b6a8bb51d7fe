"""One tenant's stack, driven through the Automation API from a private project folder."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pulumi import automation

from automation.explanations import explaining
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
        # The Kubernetes plugin leaves each kubeconfig that it is given in a temporary file.
        variables = {**environment, "TMPDIR": folder}
        (home / "plugins").symlink_to(tools.pulumi_home / "plugins")
        with explaining():
            yield automation.LocalWorkspace(str(project), str(home), env_vars=variables)


def existing_stack(name: str, place: automation.LocalWorkspace) -> automation.Stack | None:
    try:
        return automation.Stack.select(name, place)
    except automation.StackNotFoundError:
        return None


def forget(stack: automation.Stack, urn: str) -> None:
    """The Automation API has only an import for this, which writes the state's secrets to a file."""
    place = stack.workspace
    command = ["state", "delete", "--yes", "--stack", stack.name, urn]
    place.pulumi_command.run(
        command, place.work_dir, {**place.env_vars, "PULUMI_HOME": str(place.pulumi_home)}
    )
