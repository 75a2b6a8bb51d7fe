from functools import partial
from pathlib import Path

import click

from automation import batch, exit_codes, options, terminal
from automation.announcing import Announcer
from fleet.errors import TenantryError
from fleet.fleet_file import TIMEOUT_VARIABLE
from fleet.loading import load_fleet


@click.command()
@options.tenants
@options.fleet
@options.refresh
@click.option(
    "--timeout",
    metavar="TIME",
    envvar=TIMEOUT_VARIABLE,
    help="How long a tenant may take to get ready, such as 90s. Default: readyTimeout in fleet.yaml.",
)
@click.option("--report", is_flag=True, help="Post each outcome on the commit, at GitHub or GitLab.")
@options.parallel
@options.json
@options.yes
@options.verbose
def up(
    names: tuple[str, ...],
    folder: Path,
    refresh: bool,
    timeout: str | None,
    report: bool,
    parallel: int,
    as_json: bool,
    yes: bool,
) -> None:
    """It asks nothing, so that a GitOps job can run it. Use `preview` to look first."""
    fleet = load_fleet(folder)
    chosen = fleet.names(names)
    announcer = Announcer.for_checkout(fleet) if report else None
    runner = batch.runner_for(fleet, {TIMEOUT_VARIABLE: f"{fleet.file.timeout(timeout)}s"})
    outcomes = batch.run_each(fleet, chosen, partial(runner.up, refresh=refresh), parallel)
    if as_json:
        terminal.show_json({"tenants": [outcome.as_json() for outcome in outcomes]})
    else:
        for outcome in outcomes:
            verdict = "failed" if outcome.error else "ready"
            terminal.show(f"{outcome.tenant}: {verdict} ({outcome.tally}, {outcome.seconds:.0f} s)")
    try:
        for each in outcomes:
            if announcer and (each.error or each.changes):
                announcer.announce(each.tenant, f"Ready ({each.tally})", each.error and str(each.error))
    except TenantryError as error:
        terminal.say(str(error))
        batch.finish(outcomes, exit_codes.FAILED)
    batch.finish(outcomes)
