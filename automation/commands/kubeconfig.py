from pathlib import Path

import click

from automation import options
from automation.credentials import hand_out


@click.command()
@options.tenant
@options.fleet
@options.out
@options.verbose
def kubeconfig(name: str | None, folder: Path, out: Path | None) -> None:
    hand_out("Kubeconfig", folder, name, out)
