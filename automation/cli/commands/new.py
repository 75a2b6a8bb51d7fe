import re
from pathlib import Path

import click

from tenantry.automation import terminal
from tenantry.automation.cli import options, scaffold
from tenantry.fleet.checks.files import sites_naming
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading import new_tenant
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.tenant_file import HIGHEST_ID
from tenantry.fleet.schema.values import NAME_PATTERN, NAME_RULE


@click.command()
@click.argument("name", metavar="TENANT")
@options.fleet
@options.site
@click.option("--id", "tenant_id", type=click.IntRange(1, HIGHEST_ID), help="Default: the next that is free.")
@click.option(
    "--control-plane",
    type=click.Choice([1, 3, 5]),
    default=1,
    show_default=True,
    help="How many nodes, or hosted replicas.",
)
@click.option(
    "--workers", type=click.IntRange(0), default=1, show_default=True, help="How many, in one pool."
)
@click.option("--hosted", is_flag=True, help="Host its control plane in the management cluster.")
@options.verbose
def new(name: str, folder: Path, site: str | None, tenant_id: int | None, hosted: bool, **sizes: int) -> None:
    """This command contacts nothing, and overwrites no file."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(f"{name!r} is not {NAME_RULE}.")
    fleet = load_fleet(folder)
    if name in fleet.names():
        raise InputError(
            f"{folder / 'tenants'} has a tenant {name} already. Edit its file, or choose another name."
        )
    naming_sites = sites_naming(name, fleet.sites)
    tenant_id, text = new_tenant.file_for(
        fleet, name, fleet.site_name(site or next(iter(naming_sites), None)), sizes, tenant_id, hosted=hosted
    )
    path = folder / "tenants" / f"{name}.yaml"
    scaffold.write_new_files({path: text})
    terminal.show(f"Wrote {path}, with id {tenant_id}.")
    terminal.say(f"Next: tenantry site-setup {name}, then tenantry preview {name}")
