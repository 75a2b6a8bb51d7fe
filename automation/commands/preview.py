from functools import partial
from pathlib import Path

import click

from automation import batch, exit_codes, options, terminal
from automation.progress import SIGNS
from fleet.loading import load_fleet

_GRAVEST_FIRST = ("delete", "replace", "update", "create")


@click.command()
@options.tenants
@options.fleet
@options.refresh
@click.option("--check", is_flag=True, help="Exit 3 if anything would change.")
@options.parallel
@options.json
@options.verbose
def preview(
    names: tuple[str, ...], folder: Path, refresh: bool, check: bool, parallel: int, as_json: bool
) -> None:
    """It writes nothing, to the site or to the state."""
    fleet = load_fleet(folder)
    chosen = fleet.names(names)
    outcomes = batch.run_each(
        fleet, chosen, partial(batch.runner_for(fleet).preview, refresh=refresh), parallel
    )
    if as_json:
        terminal.show_json({"tenants": [outcome.as_json() for outcome in outcomes]})
    else:
        for outcome in outcomes:
            _show(outcome)
    found = check and any(outcome.changes for outcome in outcomes)
    batch.finish(outcomes, exit_codes.CHANGES_FOUND if found else exit_codes.OK)


def _show(outcome: batch.Outcome[None]) -> None:
    if outcome.error or not outcome.changes:
        terminal.show(f"{outcome.tenant}: {'failed' if outcome.error else 'no changes'}")
        return
    terminal.show(f"{outcome.tenant}: {terminal.counted(len(outcome.changes), 'change')}")
    for change in sorted(outcome.changes, key=lambda each: (_GRAVEST_FIRST.index(each.action), str(each))):
        fields = f" ({', '.join(change.fields)})" if change.fields else ""
        terminal.show(f"  {SIGNS[change.action]} {change.action} {change}{fields}")
