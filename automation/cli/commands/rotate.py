from pathlib import Path

import click

from tenantry.automation import batch, exit_codes, terminal
from tenantry.automation.cli import options
from tenantry.automation.reconcile import single_pass
from tenantry.automation.reconcile.assessor import Assessor
from tenantry.automation.reconcile.decision import Request
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.run_variables import ROTATE_VARIABLE


@click.command()
@options.tenants
@options.fleet
@options.parallel
@options.json
@options.yes
@options.verbose
def rotate(names: tuple[str, ...], folder: Path, parallel: int, as_json: bool, yes: bool) -> None:
    """This is an `up` that deletes the old tokens once the controllers run with the new ones."""
    fleet = load_fleet(folder)
    chosen = [
        name
        for name in fleet.names(names)
        if name not in fleet.file.runner.destroy and (name in fleet.findings or fleet.tenant(name).has_ccm)
    ]
    if tokenless := [name for name in names if name not in chosen]:
        raise InputError(
            f"{', '.join(tokenless)} has no tokens: it has no controllers, or is being destroyed."
        )
    if not chosen:
        raise InputError("No tenant has controllers, so there are no tokens to rotate.")
    assessor = single_pass.assessor_for(fleet, {ROTATE_VARIABLE: "1"})
    if not yes and (pending := [name for name in chosen if _may_have_changes(assessor, name)]):
        raise InputError(
            f"This would also apply any changes that are pending for {', '.join(pending)}. "
            "See `tenantry preview`, then run `tenantry up` first, or add --yes."
        )
    outcomes = single_pass.reconcile_all(
        assessor, chosen, Request(manual=True, named=bool(names), always_run=True), parallel
    )
    rotated = {each.tenant for each in outcomes if each.result and each.result.run and not each.error}
    if as_json:
        terminal.show_json(
            {"tenants": [each.as_json() | {"rotated": each.tenant in rotated} for each in outcomes]}
        )
    else:
        for each in outcomes:
            state = each.result.record.state.lower() if each.result else "failed"
            summary = f"rotated ({each.tally})" if each.tenant in rotated else f"not rotated: {state}"
            terminal.show(f"{each.tenant}: {summary}")
    batch.finish(outcomes, exit_codes.OK if len(rotated) == len(outcomes) else exit_codes.FAILED)


def _may_have_changes(assessor: Assessor, name: str) -> bool:
    """Says whether a run might also apply edits that are still pending."""
    inputs, applied = assessor.desired.inputs_of(name), assessor.record_of(name).applied
    if inputs is None or assessor.desired.settings.policy_for(name).paused:
        return False  # The tenant will not be run at all.
    return not (assessor.stores.records.are_shared and applied and applied.inputs == inputs)
