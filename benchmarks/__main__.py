"""Runs the scenarios one after another, each in a folder of its own."""

import os
import platform
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

import click
import psutil

from benchmarks import (
    autoscaling,
    costly_files,
    creation,
    hosted,
    large_fleet,
    live_fleet,
    one_in_a_thousand,
    one_label,
    soak,
)
from benchmarks.results import HEADER, Result
from tenantry.toolchain import tools

SCENARIOS = {
    "label": one_label,
    "live": live_fleet,
    "large": large_fleet,
    "change": one_in_a_thousand,
    "create": creation,
    "scale": autoscaling,
    "hosted": hosted,
    "soak": soak,
    "files": costly_files,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
def main(names: tuple[str, ...]) -> None:
    """Print each result beside its baseline, as a Markdown table. Exit 1 unless every row holds."""
    pulumi = ".".join(map(str, tools.install(print, sandbox=True).version))
    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}, Pulumi {pulumi}\n")
    print(HEADER, flush=True)
    verdicts = [_run_scenario(name) for name in names or SCENARIOS]
    sys.exit(0 if all(verdicts) else 1)


def _run_scenario(name: str) -> bool:
    """Runs a scenario, and says whether every row holds.

    One that breaks keeps its logs, and stops no other.
    """
    folder, verdicts = Path(tempfile.mkdtemp(prefix="bench-")), []
    print(f"running `{name}` in {folder}", file=sys.stderr)
    try:
        for result in SCENARIOS[name].measure(folder):
            print(result, flush=True)
            verdicts.append(result.holds)
    except Exception:
        traceback.print_exc()
        print(Result(f"`{name}` broke; its logs are in {folder}", "", "", "", "", holds=False), flush=True)
        return False
    shutil.rmtree(folder)
    return all(verdicts)


main()
