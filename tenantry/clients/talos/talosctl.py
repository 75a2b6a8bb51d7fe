"""Runs talosctl. Secrets reach it through files that have no name, never through its arguments."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tenantry.clients import nameless_files
from tenantry.fleet.errors import InputError


@dataclass(frozen=True, repr=False)
class FileArgument:
    """Stands in the arguments for a file with this content."""

    content: str
    prefix: str = ""


@dataclass(frozen=True)
class InputFile:
    """Stands for a file that talosctl reads. It may be one that only this process can open."""

    path: Path
    prefix: str = ""


@dataclass(frozen=True)
class OutputFile:
    """Stands for a file that talosctl writes as PATH.part and then renames, as `etcd snapshot` does."""

    path: Path


Argument = str | FileArgument | InputFile | OutputFile


@dataclass(frozen=True, repr=False)
class CommandResult:
    ok: bool
    output: str
    messages: str

    @property
    def reason(self) -> str:
        lines = [line.strip(" \t*") for line in self.messages.splitlines()]
        return " ".join(line for line in lines if line and not line.startswith("generating PKI"))


def run(*arguments: Argument, timeout: float = 120) -> CommandResult:
    with ExitStack() as files:
        descriptors, command = [], ["talosctl"]
        for argument in arguments:
            if not isinstance(argument, str):
                file, argument = files.enter_context(_opened(argument))
                descriptors.append(file.fileno())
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


@contextmanager
def _opened(argument: FileArgument | InputFile | OutputFile) -> Iterator[tuple[IO[bytes], str]]:
    """Yields a file for talosctl to inherit, and the argument by which it finds that file."""
    if isinstance(argument, OutputFile):
        # talosctl writes through the link, and renames the link. So the folder never holds any data.
        with argument.path.open("w+b") as output, tempfile.TemporaryDirectory() as folder:
            Path(folder, "output.part").symlink_to(nameless_files.path_of(output))
            yield output, f"{folder}/output"
    elif isinstance(argument, InputFile):
        with argument.path.open("rb", buffering=0) as existing:
            existing.seek(0)
            yield existing, f"{argument.prefix}{nameless_files.path_of(existing)}"
    else:
        with nameless_files.holding(argument.content.encode()) as file:
            yield file, f"{argument.prefix}{nameless_files.path_of(file)}"
