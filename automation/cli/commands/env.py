from pathlib import Path

import click

from tenantry.automation import terminal
from tenantry.automation.cli import options
from tenantry.automation.engine import variables
from tenantry.automation.engine.state.backend import backend_of
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import Fleet, load_fleet
from tenantry.toolchain import tools


@click.command()
@options.tenant
@options.fleet
@click.option("--site", metavar="NAME", help="In place of a tenant: for a program of your own, on this site.")
@click.option(
    "--tools", "only_tools", is_flag=True, help="Read no fleet, and set up only Pulumi and its plugins."
)
@options.verbose
@terminal.for_eval()
def env(name: str | None, folder: Path, site: str | None, only_tools: bool) -> None:
    """Use it as: eval "$(tenantry env TENANT)". It refers to secrets, and prints none."""
    if sum(map(bool, (name, site, only_tools))) > 1:
        raise InputError("Give only one of a tenant, --site and --tools.")
    of_the_site = {} if only_tools else _variables_for(load_fleet(folder), name, site)
    wanted = {**of_the_site, **tools.install(terminal.say).environment()}
    click.echo("\n".join(variables.as_exports(wanted)))


def _variables_for(fleet: Fleet, tenant: str | None, site: str | None) -> variables.Variables:
    if site or not (tenant or fleet.names()):
        settings = fleet.sites[fleet.site_name(site)]
    else:
        settings = fleet.tenant(tenant or fleet.only_name()).site
    backend = backend_of(fleet)
    backend.prepare()
    if backend.notice:
        terminal.say(backend.notice)
    if backend.organization:
        stack = f"{backend.organization}/{tenant or 'NAME'}"
        terminal.say(f"Name the organization with the stack: pulumi stack select --create {stack}")
    return variables.for_site(fleet, settings, backend)
