"""One tenant's stack, driven through the Automation API from a private project folder."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from pulumi import automation
from pulumi.automation._stack import StackInitMode
from semver import VersionInfo

from tenantry.automation.engine import run_folders
from tenantry.automation.engine.cancellation import Cancellation
from tenantry.automation.engine.explanations import explaining
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.toolchain import pins
from tenantry.toolchain.tools import Tools

_PROJECT = Path(__file__).parent / "project"


class _Command(automation.PulumiCommand):
    """Does not ask for Pulumi's version again, and starts nothing once the brake is pulled."""

    def __init__(self, tools: Tools, cancellation: Cancellation) -> None:
        self.command, self.version = "pulumi", VersionInfo(*tools.version)
        self._cancellation = cancellation

    def run(self, *arguments: Any, **options: Any) -> automation.CommandResult:
        self._cancellation.check()
        return super().run(*arguments, **options)


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Every command names its stack, and fails if there is none."""


class Stack(automation.Stack):
    """After each operation, the API would start Pulumi thrice more for results that nothing here reads."""

    def outputs(self) -> automation.OutputMap:
        return {}

    def info(self, show_secrets: bool = True) -> automation.UpdateSummary:
        """Anything but None, which the API asserts against."""
        return cast(automation.UpdateSummary, NotImplemented)


@contextmanager
def workspace(
    tools: Tools, environment: Mapping[str, str], cancellation: Cancellation
) -> Iterator[automation.LocalWorkspace]:
    """Pulumi writes to its project and to its home, so each run has its own of both."""
    os.environ.update(tools.environment())
    with run_folders.new() as folder, cancellation.on(folder):
        project, home = folder / "project", folder / "home"
        shutil.copytree(_PROJECT, project)
        if tools.version == pins.PINNED_PULUMI:
            # It would spend half a second in `python -m pip list` to find plugins to install. Ours are there.
            # That runs in this folder, and so finds this module first.
            (project / "pip.py").write_text('print("[]")\n')
        home.mkdir()
        # The Kubernetes plugin leaves each kubeconfig that it is given in a temporary file.
        variables = {**environment, "TMPDIR": str(folder), run_folders.VARIABLE: str(folder)}
        (home / "plugins").symlink_to(tools.pulumi_home / "plugins")
        with explaining():
            yield _Workspace(
                str(project), str(home), env_vars=variables, pulumi_command=_Command(tools, cancellation)
            )


def stack_in(place: automation.LocalWorkspace, name: str) -> Stack:
    """It starts no process. If there is no such stack, its first operation raises StackNotFoundError."""
    return Stack(name, place, StackInitMode.SELECT)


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
