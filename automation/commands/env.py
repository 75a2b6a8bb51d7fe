from pathlib import Path

import click

from automation import options, terminal, variables
from automation.state import state_of
from fleet.loading import load_fleet
from toolchain import tools


@click.command()
@options.tenant
@options.fleet
@options.verbose
@terminal.for_eval()
def env(name: str | None, folder: Path) -> None:
    """Use it as: eval "$(tenantry env TENANT)". It refers to secrets, and prints none."""
    fleet = load_fleet(folder)
    tenant, state = fleet.tenant(name or fleet.only_name()), state_of(fleet)
    state.prepare()
    if state.notice:
        terminal.say(state.notice)
    wanted = {**variables.for_site(fleet, tenant.site, state), **tools.install(terminal.say).environment()}
    click.echo("\n".join(variables.as_exports(wanted)))
