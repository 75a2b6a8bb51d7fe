import sys
from dataclasses import replace
from pathlib import Path

import click

from tenantry.automation import exit_codes, terminal
from tenantry.automation.cli import options
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding
from tenantry.fleet.loading import file_warnings
from tenantry.fleet.loading.fleet import Fleet, load_fleet, naming_tenants, schema_findings, tenant_documents
from tenantry.fleet.loading.profiles import Composer


@click.command()
@options.tenants
@options.fleet
@options.json
@options.verbose
def validate(names: tuple[str, ...], folder: Path, as_json: bool) -> None:
    try:
        fleet = load_fleet(folder)
        chosen = fleet.names(names)
        errors = fleet.faults_of(chosen)
        warnings = _warnings_of(fleet, chosen) if names else file_warnings.find_warnings(fleet)
    except FileError as error:
        documents = {
            name: each for name, each in tenant_documents(folder).items() if not names or name in names
        }
        chosen, warnings, composer = list(documents), [], Composer(folder)
        found = {name: schema_findings(name, each, composer) for name, each in documents.items()}
        errors = [*error.findings, *naming_tenants(folder, found)]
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


def _warnings_of(fleet: Fleet, names: list[str]) -> list[Finding]:
    """Returns the warnings about these tenants' files, their profiles and what they include."""
    tenants = {name: fleet.tenants[name] for name in names if name in fleet.tenants}
    files = {
        file
        for each in tenants.values()
        for file in (
            *(document.file for document in (each.document, each.secrets_document) if document),
            *(fleet.folder / part.path for part in each.document.parts),
        )
    }
    return [
        each for each in file_warnings.find_warnings(replace(fleet, tenants=tenants)) if each.file in files
    ]
