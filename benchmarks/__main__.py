"""Runs the scenarios one after another, each on a sandbox of its own."""

import os
import platform
import sys
import tempfile
from pathlib import Path

import click
import psutil

from benchmarks import creation, large_fleet, live_fleet, soak
from benchmarks.results import HEADER
from toolchain import tools

SCENARIOS = {"live": live_fleet, "large": large_fleet, "create": creation, "soak": soak}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
def main(names: tuple[str, ...]) -> None:
    """Print each result beside its baseline, as a Markdown table. Exit 1 if a target is missed."""
    pulumi = ".".join(map(str, tools.install(print, sandbox=True).version))
    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}, Pulumi {pulumi}\n")
    print(HEADER, flush=True)
    all_hold = True
    for name in names or SCENARIOS:
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            for result in SCENARIOS[name].measure(Path(folder)):
                print(result, flush=True)
                all_hold &= result.holds
    sys.exit(0 if all_hold else 1)


main()
