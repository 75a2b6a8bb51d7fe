"""One tenant's stack, driven through the Automation API from a private project folder."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pulumi import automation

from automation import run_folders
from automation.brake import Brake
from automation.explanations import explaining
from automation.stored import StoredStack
from toolchain.tools import Tools

_PROJECT = Path(__file__).parent / "project"


class _Command(automation.PulumiCommand):
    """Asks for Pulumi's version once for all workspaces, and starts nothing once the brake is pulled."""

    def __init__(self, tools: Tools, brake: Brake) -> None:
        vars(self).update(vars(_checked_command(tools)))
        self._brake = brake

    def run(self, *arguments: Any, **options: Any) -> automation.CommandResult:
        self._brake.check()
        return super().run(*arguments, **options)


@cache
def _checked_command(tools: Tools) -> automation.PulumiCommand:
    return automation.PulumiCommand()


@contextmanager
def workspace(
    tools: Tools, environment: Mapping[str, str], brake: Brake
) -> Iterator[automation.LocalWorkspace]:
    """Pulumi writes to its project and to its home, so each run has its own of both."""
    os.environ.update(tools.environment())
    with run_folders.new() as folder, brake.on(folder):
        project, home = folder / "project", folder / "home"
        shutil.copytree(_PROJECT, project)
        home.mkdir()
        # The Kubernetes plugin leaves each kubeconfig that it is given in a temporary file.
        variables = {**environment, "TMPDIR": str(folder), run_folders.VARIABLE: str(folder)}
        (home / "plugins").symlink_to(tools.pulumi_home / "plugins")
        with explaining():
            yield automation.LocalWorkspace(
                str(project), str(home), env_vars=variables, pulumi_command=_Command(tools, brake)
            )


def existing_stack(name: str, place: automation.LocalWorkspace) -> automation.Stack | None:
    try:
        return automation.Stack.select(name, place)
    except automation.StackNotFoundError:
        return None


def forget(stack: automation.Stack, urn: str) -> None:
    """The Automation API has only an import for this, which writes the state's secrets to a file."""
    _run(stack, "state", "delete", "--yes", urn)


def export(stack: automation.Stack, *, secrets: bool) -> StoredStack:
    """The Automation API always decrypts, which is slow by design."""
    exported = _run(stack, "stack", "export", f"--show-secrets={str(secrets).lower()}")
    return StoredStack.of(json.loads(exported).get("deployment"))


def _run(stack: automation.Stack, *command: str) -> str:
    place = stack.workspace
    environment = {**place.env_vars, "PULUMI_HOME": str(place.pulumi_home)}
    return place.pulumi_command.run([*command, "--stack", stack.name], place.work_dir, environment).stdout
