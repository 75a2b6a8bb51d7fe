import sys
from dataclasses import asdict
from pathlib import Path

import click

from automation import exit_codes, options, terminal
from fleet.errors import FileError
from fleet.loading import load_fleet


@click.command()
@options.tenants
@options.fleet
@options.json
@options.verbose
def validate(names: tuple[str, ...], folder: Path, as_json: bool) -> None:
    try:
        fleet = load_fleet(folder)
        chosen = fleet.names(names)
        faults = sorted({fault for name in chosen for fault in fleet.faults_of(name)})
    except FileError as error:
        chosen, faults = [], error.faults
    if as_json:
        described = [{**asdict(fault), "file": str(fault.file)} for fault in faults]
        terminal.show_json({"ok": not faults, "tenants": chosen, "faults": described})
    elif faults:
        terminal.say("\n".join(map(str, faults)))
    else:
        terminal.show(f"{folder}: no faults in fleet.yaml or {terminal.counted(len(chosen), 'tenant file')}")
    sys.exit(exit_codes.BAD_INPUT if faults else exit_codes.OK)
