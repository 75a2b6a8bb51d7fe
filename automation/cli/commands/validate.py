import sys
from pathlib import Path

import click

from tenantry.automation import exit_codes, terminal
from tenantry.automation.cli import options
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding
from tenantry.fleet.loading import file_warnings
from tenantry.fleet.loading.fleet import load_fleet, schema_findings, tenant_documents


@click.command()
@options.tenants
@options.fleet
@options.json
@options.verbose
def validate(names: tuple[str, ...], folder: Path, as_json: bool) -> None:
    try:
        fleet = load_fleet(folder)
        chosen = fleet.names(names)
        errors = sorted({finding for name in chosen for finding in fleet.findings_for(name)})
        warnings = [] if names else file_warnings.find_warnings(fleet)
    except FileError as error:
        documents = {
            name: each for name, each in tenant_documents(folder).items() if not names or name in names
        }
        chosen, warnings = list(documents), []
        errors = [
            *error.findings,
            *(finding for each in documents.values() for finding in schema_findings(each)),
        ]
    if as_json:
        lists = {
            "faults": list(map(Finding.as_file_json, errors)),
            "warnings": list(map(Finding.as_file_json, warnings)),
        }
        terminal.show_json({"ok": not errors, "tenants": chosen, **lists})
    else:
        for line in [*(f"warning: {warning}" for warning in warnings), *map(str, errors)]:
            terminal.say(line)
        if not errors:
            terminal.show(
                f"{folder}: no faults in fleet.yaml or {terminal.counted(len(chosen), 'tenant file')}"
            )
    sys.exit(exit_codes.BAD_INPUT if errors else exit_codes.OK)
