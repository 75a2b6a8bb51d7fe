"""One tenant's stack, driven through the Automation API from a private project folder."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from pulumi import automation
from pulumi.automation._stack import StackInitMode
from pulumi.automation.errors import create_command_error
from semver import VersionInfo

from tenantry.automation.engine import run_folders
from tenantry.automation.engine.cancellation import Cancellation
from tenantry.automation.engine.explanations import explaining, naming_damage
from tenantry.automation.engine.state.backend import KEY_URL_VARIABLE
from tenantry.automation.engine.state.deployments import Deployment
from tenantry.automation.engine.state.secrets_providers import explaining_keys
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients import stack_settings
from tenantry.toolchain import pins
from tenantry.toolchain.tools import Tools

_PROJECT = Path(__file__).parent / "project"
# Pulumi, its plugins and talosctl end within seconds, and by default Go collects garbage even as they start.
_GO_GC_PERCENT = "200"


class _Command(automation.PulumiCommand):
    """Runs Pulumi without asking for its version again, and starts nothing once the run is cancelled."""

    def __init__(self, tools: Tools, cancellation: Cancellation, environment: Mapping[str, str]) -> None:
        self.command, self.version = "pulumi", VersionInfo(*tools.version)
        self._cancellation, self._environment = cancellation, environment

    def run(
        self, args: list[str], cwd: str, additional_env: Mapping[str, str], *others: Any, **options: Any
    ) -> automation.CommandResult:
        if self._cancellation.detaches:
            return self.run_directly(args, cwd, additional_env)
        with self._running(args):
            return super().run(args, cwd, additional_env, *others, **options)

    def run_directly(
        self, arguments: list[str], folder: str, environment: Mapping[str, str], text: str = ""
    ) -> automation.CommandResult:
        """Does what the Automation API cannot: gives Pulumi a standard input, or a session of its own."""
        with self._running(arguments):
            done = subprocess.run(
                [self.command, "--non-interactive", *arguments],
                cwd=folder,
                env={**os.environ, **environment, "PULUMI_AUTOMATION_API": "true"},
                input=text,
                capture_output=True,
                encoding="utf-8",
                start_new_session=self._cancellation.detaches,
            )
            result = automation.CommandResult(done.stdout, done.stderr, done.returncode)
            if done.returncode:
                raise create_command_error(result)
            return result

    @contextmanager
    def _running(self, arguments: list[str]) -> Iterator[None]:
        self._cancellation.check()
        stack = next((value for word, value in pairwise(arguments) if word in ("--stack", "init")), "TENANT")
        tenant, key_url = stack.rpartition("/")[2], self._environment.get(KEY_URL_VARIABLE)
        has_passphrase = bool(self._environment.get("PULUMI_CONFIG_PASSPHRASE"))
        with naming_damage(tenant), explaining_keys(tenant, key_url, has_passphrase=has_passphrase):
            yield


class _Workspace(automation.LocalWorkspace):
    """A workspace in which a tenant's name stands for its stack in the fleet's organization."""

    def __init__(self, organization: str | None, **options: Any) -> None:
        super().__init__(**options)
        self._prefix = f"{organization}/" if organization else ""

    def stack_name(self, tenant: str) -> str:
        return f"{self._prefix}{tenant}"

    def create_stack(self, stack_name: str) -> None:
        super().create_stack(self.stack_name(stack_name))

    def export_stack(self, stack_name: str) -> automation.Deployment:
        return super().export_stack(self.stack_name(stack_name))

    def select_stack(self, stack_name: str) -> None:
        """Does nothing, since every command names its stack, and fails if there is none."""


class Stack(automation.Stack):
    """A stack that skips the three commands with which the API fetches results that nothing here reads."""

    def outputs(self) -> automation.OutputMap:
        return {}

    def info(self, show_secrets: bool = True) -> automation.UpdateSummary:
        """Returns a placeholder. Anything will do but None, which the API asserts against."""
        return cast(automation.UpdateSummary, NotImplemented)


@contextmanager
def workspace(
    tools: Tools, environment: Mapping[str, str], cancellation: Cancellation, organization: str | None = None
) -> Iterator[automation.LocalWorkspace]:
    """Makes a private project folder and Pulumi home for one run, and leaves nothing of either."""
    os.environ.update(tools.environment())
    with run_folders.new() as folder, cancellation.on(folder):
        project, home = folder / "project", folder / "home"
        shutil.copytree(_PROJECT, project)
        if tools.version == pins.PINNED_PULUMI:
            skip_plugin_discovery(project)
        home.mkdir()
        # The Kubernetes plugin leaves each kubeconfig that it is given in a temporary file.
        variables = {**environment, "TMPDIR": str(folder), run_folders.VARIABLE: str(folder)}
        variables["GOGC"] = os.environ.get("GOGC", _GO_GC_PERCENT)
        (home / "plugins").symlink_to(tools.pulumi_home / "plugins")
        with explaining():
            yield _Workspace(
                organization,
                work_dir=str(project),
                pulumi_home=str(home),
                env_vars=variables,
                secrets_provider=environment.get(KEY_URL_VARIABLE),
                pulumi_command=_Command(tools, cancellation, environment),
            )


def skip_plugin_discovery(project: Path) -> None:
    """Saves the half second that the pinned Pulumi spends looking for plugins to install. Ours are there.

    It has no option for that. It runs `python -m pip list` in the project's folder, so a module called `pip`
    there answers in its place.
    """
    (project / "pip.py").write_text('print("[]")\n')


def stack_in(project: automation.LocalWorkspace, name: str) -> Stack:
    """Returns the stack, without starting Pulumi. If there is none, using it raises StackNotFoundError."""
    if project.secrets_provider:
        stack_settings.set_key_url(Path(project.work_dir, f"Pulumi.{name}.yaml"), project.secrets_provider)
    return Stack(cast(_Workspace, project).stack_name(name), project, StackInitMode.SELECT)


def forget(stack: automation.Stack, urn: str) -> None:
    """Drops a resource from the state, and leaves it as it is.

    The Automation API has only an import for this, which writes the state's secrets to a file.
    """
    _run(stack, "state", "delete", "--yes", urn)


def export(stack: automation.Stack, *, secrets: bool) -> StoredStack:
    """Reads the stack's state. The Automation API's own export always decrypts, which is slow by design."""
    return StoredStack.of(deployment_of(stack, secrets=secrets))


def deployment_of(stack: automation.Stack, *, secrets: bool) -> Deployment:
    exported = _run(stack, "stack", "export", f"--show-secrets={str(secrets).lower()}")
    return dict(json.loads(exported).get("deployment") or {})


def store(stack: automation.Stack, deployment: Deployment) -> None:
    """Replaces the stack's state in one write, under its lock. Pulumi drops any pending operations.

    It goes through a pipe, and Pulumi encrypts the secrets that are in plain text.
    """
    project = stack.workspace
    cast(_Command, project.pulumi_command).run_directly(
        ["stack", "import", "--stack", stack.name],
        project.work_dir,
        environment_of(project),
        json.dumps({"version": 3, "deployment": deployment}),
    )


def rewrite(stack: automation.Stack, edit: Callable[[Deployment], Deployment]) -> None:
    """Edits the stack's state, whose secrets stay encrypted. Deal with its pending operations first."""
    before = deployment_of(stack, secrets=False)
    if (after := edit(before)) != before:
        store(stack, after)


def environment_of(project: automation.Workspace) -> dict[str, str]:
    """Returns the variables that Pulumi gets in this workspace, beside this process's own."""
    return {**project.env_vars, "PULUMI_HOME": str(project.pulumi_home)}


def _run(stack: automation.Stack, *command: str) -> str:
    project, arguments = stack.workspace, [*command, "--stack", stack.name]
    return project.pulumi_command.run(arguments, project.work_dir, environment_of(project)).stdout
