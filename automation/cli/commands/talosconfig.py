from pathlib import Path

import click

from tenantry.automation.cli import options
from tenantry.automation.cli.client_configs import write_client_config


@click.command()
@options.tenant
@options.fleet
@options.out
@options.verbose
def talosconfig(name: str | None, folder: Path, out: Path | None) -> None:
    write_client_config(lambda _, stored: stored.admin_credential("Talosconfig"), folder, name, out)
