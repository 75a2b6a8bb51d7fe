from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from tenantry.automation import batch, exit_codes, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine.runner import Runner
from tenantry.automation.progress import SIGNS, most_destructive_first
from tenantry.automation.pull_requests.check import PullRequestCheck
from tenantry.fleet.checks.minimum import pins_behind
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.loading.tenant_prerequisites import prerequisites_of
from tenantry.fleet.plan import prerequisites
from tenantry.fleet.plan.prerequisites import Prerequisite


@click.command()
@options.tenants
@options.fleet
@options.refresh
@click.option("--check", is_flag=True, help="Exit 3 if anything would change.")
@click.option(
    "--base", metavar="REF", help="Check a branch: preview what differs from this commit, and no more."
)
@click.option("--head", metavar="REF", help="With --base: the branch, as merged. Default: the working tree.")
@click.option(
    "--format", "output_format", type=click.Choice(["text", "markdown"]), help="With --base. Default: text."
)
@click.option(
    "--comment",
    metavar="NUMBER",
    type=click.IntRange(1),
    help="With --base: keep a comment on this pull request.",
)
@options.parallel
@options.json
@options.verbose
def preview(
    names: tuple[str, ...],
    folder: Path,
    refresh: bool,
    check: bool,
    base: str | None,
    head: str | None,
    output_format: str | None,
    comment: int | None,
    parallel: int,
    as_json: bool,
) -> None:
    """A preview writes nothing, either to the site or to the state."""
    if base and (names or refresh):
        raise InputError(
            "--base finds the tenants itself, and does not refresh; leave out names and --refresh."
        )
    if base:
        PullRequestCheck(folder, base, head, parallel).run(
            "json" if as_json else output_format or "text", comment, exit_on_changes=check
        )
    if head or output_format or comment:
        raise InputError("--head, --format and --comment go with --base, such as --base origin/main.")
    fleet = load_fleet(folder)
    chosen = fleet.names(names)
    runner = batch.runner_for(fleet)
    outcomes = batch.run_each(fleet, chosen, partial(runner.preview, refresh=refresh), parallel)
    needed = [_prerequisites(runner, outcome) for outcome in outcomes]
    pins = {} if names else {name: pins_behind(tenant) for name, tenant in sorted(fleet.tenants.items())}
    if as_json:
        described = (
            {**outcome.as_json(), "supplies": list(map(asdict, listed))}
            for outcome, listed in zip(outcomes, needed, strict=True)
        )
        held_back = [{"tenant": name, **each.as_file_json()} for name in pins for each in pins[name]]
        terminal.show_json({"tenants": list(described), "heldBack": held_back})
    else:
        for outcome, listed in zip(outcomes, needed, strict=True):
            _show(outcome)
            if listed:
                terminal.show(f"\n{prerequisites.as_script(outcome.tenant, listed)}\n")
        if lines := [f"  {name}: {each}" for name in pins for each in pins[name]]:
            terminal.show("\n".join(["\nHeld back by a pin:", *lines]))
    has_changes = check and any(outcome.changes for outcome in outcomes)
    batch.finish(outcomes, exit_codes.CHANGES_FOUND if has_changes else exit_codes.OK)


def _prerequisites(runner: Runner, outcome: batch.Outcome[None]) -> list[Prerequisite]:
    """Returns what the operator must provide for a new tenant.

    A tenant that was refused gets the list too, since something on it may be what is missing.
    """
    tenant = runner.fleet.tenants.get(outcome.tenant)
    if tenant is None or not isinstance(outcome.error, RefusalError | None):
        return []
    with suppress(TenantryError):
        if outcome.plan.is_new if outcome.plan else runner.stored(tenant).is_empty:
            return prerequisites_of(tenant)
    return []


def _show(outcome: batch.Outcome[None]) -> None:
    _show_changes(outcome)
    if outcome.plan and outcome.plan.price and not outcome.error:
        terminal.show(f"  Price: {outcome.plan.price}")


def _show_changes(outcome: batch.Outcome[None]) -> None:
    if outcome.error or not outcome.changes:
        terminal.show(f"{outcome.tenant}: {'failed' if outcome.error else 'no changes'}")
        return
    terminal.show(f"{outcome.tenant}: {terminal.counted(len(outcome.changes), 'change')}")
    for effect in sorted(outcome.effects, key=lambda each: not each.disrupts):
        terminal.show(f"  {'!' if effect.disrupts else '*'} {effect.text}")
    for change in most_destructive_first(outcome.changes):
        fields = f" ({', '.join(change.fields)})" if change.fields else ""
        location = None
        if outcome.plan and change.is_machine and change.action == "create":
            location = outcome.plan.new_machines.get(change.name)
        terminal.show(
            f"  {SIGNS[change.action]} {change.action} {change}{f' on {location}' if location else fields}"
        )
    if forecast := outcome.forecast:
        terminal.show(f"  Of that, this {forecast.heading}:")
        terminal.show("\n".join(f"    {change}" for change in forecast.changes))
