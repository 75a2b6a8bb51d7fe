"""Builds Go packages from a module's pinned dependencies."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tenantry.toolchain import cache, conda, pins

_REPORT_EVERY_SECONDS = 30


def module_contents(module: Path) -> list[bytes]:
    """Returns the files that decide a build's result, from which its cache entry is named."""
    return [path.read_bytes() for path in sorted(module.rglob("*")) if path.suffix in (".go", ".mod", ".sum")]


def build(
    module: Path, packages: Sequence[str], variables: Mapping[str, str], output: Path, report: cache.Report
) -> None:
    linker = " ".join(["-s -w", *(f"-X {name}={value}" for name, value in variables.items())])
    # These programs wait on the network, so compile time matters more than their speed.
    command = [
        _go(report), "build", "-v", "-trimpath", "-buildvcs=false", f"-ldflags={linker}",
        "-gcflags=all=-dwarf=false -l",
        "-gcflags=github.com/pulumi/pulumi-kubernetes/sdk/...=-dwarf=false -l -N",
        "-o", f"{output}/", *packages,
    ]  # fmt: skip
    environment = {**os.environ, "GOGC": "400", "CGO_ENABLED": "0", "GOWORK": "off"}
    started = reported = time.monotonic()
    lines: list[str] = []
    with subprocess.Popen(command, cwd=module, env=environment, stderr=subprocess.PIPE, text=True) as go:
        for line in go.stderr or ():
            lines.append(line)
            if time.monotonic() - reported > _REPORT_EVERY_SECONDS:
                reported = time.monotonic()
                report(f"  {(reported - started) / 60:.1f} min: {len(lines)} packages fetched or compiled")
    if go.returncode:
        raise cache.ToolchainError("The Go build failed:\n" + "".join(lines[-15:]))


def run(module: Path, command: Sequence[str], report: cache.Report) -> str:
    """Runs `go`, or a program that calls it, in a module. Returns what it prints."""
    path = os.pathsep.join([str(Path(_go(report)).parent), *os.get_exec_path()])
    environment = {**os.environ, "PATH": path, "CGO_ENABLED": "0", "GOWORK": "off"}
    done = subprocess.run(command, cwd=module, env=environment, capture_output=True, text=True)
    if done.returncode:
        reason = "\n".join(done.stderr.strip().splitlines()[-15:])
        raise cache.ToolchainError(f"{Path(command[0]).name} failed:\n{reason}")
    return done.stdout


def _go(report: cache.Report) -> str:
    if own := shutil.which("go"):
        banner = subprocess.run([own, "version"], capture_output=True, text=True).stdout
        found = re.search(r"go(\d+)\.(\d+)", banner)
        if found and tuple(map(int, found.groups())) >= tuple(map(int, pins.GO.split("."))):
            return own
    return str(conda.programs("go", pins.GO_PACKAGES, report) / "go")
