"""Runs talosctl. Secrets reach it through files that have no name, never through its arguments."""

import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass

from tenantry.fleet.errors import InputError


@dataclass(frozen=True, repr=False)
class FileArgument:
    """Stands in the arguments for a file with this content."""

    content: str
    prefix: str = ""


@dataclass(frozen=True, repr=False)
class CommandResult:
    ok: bool
    output: str
    messages: str

    @property
    def reason(self) -> str:
        lines = [line.strip(" \t*") for line in self.messages.splitlines()]
        return " ".join(line for line in lines if line and not line.startswith("generating PKI"))


def run(*arguments: str | FileArgument, timeout: float = 120) -> CommandResult:
    with ExitStack() as files:
        descriptors, command = [], ["talosctl"]
        for argument in arguments:
            if isinstance(argument, FileArgument):
                file = files.enter_context(tempfile.TemporaryFile())
                file.write(argument.content.encode())
                file.seek(0)
                descriptors.append(file.fileno())
                argument = f"{argument.prefix}/dev/fd/{file.fileno()}"
            command.append(argument)
        try:
            done = subprocess.run(
                command,
                capture_output=True,
                text=True,
                timeout=timeout,
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
            )
        except subprocess.TimeoutExpired:
            return CommandResult(False, "", f"no answer within {timeout:g} s")
        except FileNotFoundError:
            raise InputError('talosctl is not on PATH. Run: eval "$(tenantry env TENANT)"') from None
    return CommandResult(done.returncode == 0, done.stdout, done.stderr)
