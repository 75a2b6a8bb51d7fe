from pathlib import Path

import click

from tenantry.automation import terminal
from tenantry.automation.cli import options
from tenantry.fleet.loading.effective import as_yaml, effective_settings
from tenantry.fleet.loading.fleet import load_fleet


@click.command()
@options.tenant
@options.fleet
@options.json
def show(name: str | None, folder: Path, as_json: bool) -> None:
    """This merges the fleet's defaults, the tenant's profiles, its own file and the files that they include.

    It needs no network or credential, and a secret stays a reference.
    """
    fleet = load_fleet(folder)
    settings = effective_settings(fleet.tenant(name or fleet.only_name()))
    if as_json:
        terminal.show_json(settings)
    else:
        terminal.show(as_yaml(settings).removesuffix("\n"))
