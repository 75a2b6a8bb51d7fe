from pathlib import Path

import click

from tenantry.automation import terminal
from tenantry.automation.cli import options
from tenantry.automation.engine import variables
from tenantry.automation.engine.state.backend import backend_of
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.toolchain import tools


@click.command()
@options.tenant
@options.fleet
@options.verbose
@terminal.for_eval()
def env(name: str | None, folder: Path) -> None:
    """Use it as: eval "$(tenantry env TENANT)". It refers to secrets, and prints none."""
    fleet = load_fleet(folder)
    tenant, state = fleet.tenant(name or fleet.only_name()), backend_of(fleet)
    state.prepare()
    if state.notice:
        terminal.say(state.notice)
    wanted = {**variables.for_site(fleet, tenant.site, state), **tools.install(terminal.say).environment()}
    click.echo("\n".join(variables.as_exports(wanted)))
