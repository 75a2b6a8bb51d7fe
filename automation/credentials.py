"""Hands out a tenant's admin credentials."""

from pathlib import Path

import click

from automation import private_files, terminal
from automation.batch import runner_for
from fleet.errors import TenantryError
from fleet.loading import load_fleet


def hand_out(kind: str, folder: Path, name: str | None, out: Path | None) -> None:
    fleet = load_fleet(folder)
    tenant = fleet.tenant(name or fleet.only_name())
    runner = runner_for(fleet)
    content = runner.stored(tenant).admin_credential(kind)
    if content is None:
        raise TenantryError(
            f"{runner.state} holds no cluster of {tenant.name}. Run: tenantry up {tenant.name}"
        )
    if out:
        private_files.write(out, content)
        terminal.say(f"Wrote {out}")
    else:
        click.echo(content, nl=False)
