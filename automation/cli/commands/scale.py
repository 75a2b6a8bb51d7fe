from pathlib import Path

import click

from tenantry.automation import batch, exit_codes, terminal
from tenantry.automation.batch import Outcome
from tenantry.automation.cli import options
from tenantry.automation.engine.events import Recorder
from tenantry.automation.reconcile import manual_scaling, single_pass
from tenantry.automation.reconcile.manual_scaling import Scaled
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.fleet_file import TIMEOUT_VARIABLE


# So that a negative count is refused as a count, and not as an option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("name", metavar="TENANT")
@click.argument("pool")
@click.argument("count", type=click.IntRange(min=0))
@options.fleet
@options.timeout
@options.json
@options.verbose
def scale(name: str, pool: str, count: int, folder: Path, timeout: str | None, as_json: bool) -> None:
    """The count is kept outside Git. This waits for no window or wave, and applies nothing that does.

    A smaller count drains the nodes that are not Ready first, and then those with the highest numbers.
    """
    fleet = load_fleet(folder)
    fleet.names([name])
    assessor = single_pass.assessor_for(fleet, {TIMEOUT_VARIABLE: f"{fleet.file.timeout(timeout)}s"})

    def work(_: str, recorder: Recorder) -> Scaled:
        return manual_scaling.scale(assessor, recorder, name, pool, count)

    (outcome,) = batch.run_named([name], work, 1, assessor.redact)
    if as_json:
        nodes, problems = (outcome.result.nodes, outcome.result.problems) if outcome.result else (None, [])
        terminal.show_json({**outcome.as_json(), "pool": pool, "nodes": nodes, "faults": problems})
    elif outcome.result:
        _show(outcome, pool, outcome.result)
    batch.finish(
        [outcome], exit_codes.FAILED if outcome.result and outcome.result.problems else exit_codes.OK
    )


def _show(outcome: Outcome[Scaled], pool: str, scaled: Scaled) -> None:
    figures = f"({outcome.tally}, {outcome.seconds:.0f} s)"
    size = terminal.counted(len(scaled.nodes), "node")
    terminal.show(f"{outcome.tenant}: pool {pool} has {size} {figures}")
    for problem in scaled.problems:
        terminal.say(problem)
