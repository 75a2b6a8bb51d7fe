from dataclasses import replace
from pathlib import Path

import click

from tenantry.automation import batch, exit_codes, terminal
from tenantry.automation.batch import Outcome
from tenantry.automation.cli import options
from tenantry.automation.pull_requests.commit_status import CommitReporter
from tenantry.automation.reconcile import single_pass, views
from tenantry.automation.reconcile.decision import AWAITING_WINDOW, Request
from tenantry.automation.reconcile.reconciler import Result
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.fleet_file import TIMEOUT_VARIABLE


@click.command()
@options.tenants
@options.fleet
@options.refresh
@click.option(
    "--force", is_flag=True, help="Run Pulumi even if nothing has changed, or the tenant is paused."
)
@click.option("--now", is_flag=True, help="Reboot and replace nodes now, even outside their windows.")
@options.timeout
@click.option("--report", is_flag=True, help="Post each outcome on the commit, at the forge.")
@options.parallel
@options.json
@options.yes
@options.verbose
def up(
    names: tuple[str, ...],
    folder: Path,
    refresh: bool,
    force: bool,
    now: bool,
    timeout: str | None,
    report: bool,
    parallel: int,
    as_json: bool,
    yes: bool,
) -> None:
    """This command asks no questions, so that a GitOps job can run it. Use `preview` to look first."""
    fleet = load_fleet(folder)
    commit_reporter = CommitReporter.for_checkout(fleet) if report else None
    settings = {TIMEOUT_VARIABLE: f"{fleet.file.timeout(timeout)}s"}
    assessor = single_pass.assessor_for(fleet, settings, ignores_windows=now)
    if not assessor.stores.records.are_shared:
        terminal.say(
            "Every tenant is run, since others may write this state. `runner.namespace` would let it skip."
        )
    request = Request(manual=True, named=bool(names), force=force, refresh=refresh)
    # To wait for a window is no failure, even if nothing could be applied meanwhile.
    outcomes = [
        replace(each, error=None) if _state(each) == AWAITING_WINDOW else each
        for each in single_pass.reconcile_all(assessor, names, request, parallel)
    ]
    if as_json:
        terminal.show_json({"tenants": list(map(_as_json, outcomes))})
    else:
        terminal.show(
            "\n".join(map(_summary, outcomes)) or f"There are no tenant files in {folder / 'tenants'}."
        )
    is_incomplete = any(
        _state(each) in ("Held", "Waiting", "Pending", "Missing", "Damaged", "NotFound") for each in outcomes
    )
    try:
        for each in outcomes:
            if commit_reporter and (each.error or _ran(each)):
                commit_reporter.post_outcome(
                    each.tenant,
                    f"{_state(each)} ({each.tally})",
                    assessor.redact(str(each.error)) if each.error else None,
                )
    except TenantryError as error:
        terminal.say(str(error))
        is_incomplete = True
    batch.finish(outcomes, exit_codes.FAILED if is_incomplete else exit_codes.OK)


def _state(outcome: Outcome[Result]) -> str:
    return outcome.result.record.state if outcome.result else "Failed"


def _ran(outcome: Outcome[Result]) -> bool:
    return bool(outcome.result and outcome.result.run)


def _as_json(outcome: Outcome[Result]) -> dict[str, object]:
    view = views.of(outcome.result.record, with_runs=False) if outcome.result else {}
    from_record = {"tags": view.get("tags", {}), "waiting": view.get("waiting")}
    return {**outcome.as_json(), "state": _state(outcome), "ran": _ran(outcome), **from_record}


def _summary(outcome: Outcome[Result]) -> str:
    name, state, figures = outcome.tenant, _state(outcome), f"({outcome.tally}, {outcome.seconds:.0f} s)"
    if outcome.error or outcome.result is None:
        return f"{name}: failed {figures}"
    conditions = outcome.result.record.conditions
    if state == "Drifted":
        heading = f"{name}: ready {figures}, but it has drifted. `tenantry up {name} --refresh` corrects:"
        return bullet_list(heading, conditions["Drifted"].message.splitlines())
    if state == AWAITING_WINDOW:
        return f"{name}: awaiting a window {figures}. {conditions['Synced'].message}"
    if state == "Ready" or _ran(outcome):
        return f"{name}: {state.lower()} {figures}"
    return f"{name}: {state.lower()}. {conditions['Synced'].message}"
