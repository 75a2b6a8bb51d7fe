from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import click

from tenantry.automation import batch, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine import destruction
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.runner import Runner
from tenantry.automation.reconcile.locating import locate
from tenantry.automation.reconcile.observations import Observer
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.automation.reconcile.record_store import record_store_of
from tenantry.automation.redaction import Redactor
from tenantry.fleet.errors import InputError, TenantryError, bullet_list
from tenantry.fleet.loading.fleet import load_fleet


@click.command()
@options.tenants
@options.fleet
@click.option(
    "--delete-volumes", is_flag=True, help="Delete the tenant's volumes too. This cannot be undone."
)
@click.option(
    "--forget-controllers",
    is_flag=True,
    help="Delete nothing in the management cluster. Use it if that is gone for good.",
)
@options.yes
@options.parallel
@options.json
@options.verbose
def destroy(
    names: tuple[str, ...],
    folder: Path,
    delete_volumes: bool,
    forget_controllers: bool,
    yes: bool,
    parallel: int,
    as_json: bool,
) -> None:
    """You are asked to type each tenant's name. Its cluster need not answer, and its file may be gone."""
    if yes and not names:
        raise InputError("With --yes, name each tenant: an empty variable must not destroy the whole fleet.")
    fleet = load_fleet(folder)
    runner = batch.runner_for(fleet)
    # If the records are in the management cluster, they went with it.
    has_records = not (forget_controllers and fleet.file.runner.namespace)
    records = _records_if_readable(runner) if has_records else {}
    chosen = {
        name: fleet.tenants.get(name) or locate(runner, name, records.get(name), Observer())
        for name in names or fleet.names()
    }
    if not chosen:
        terminal.say(f"There are no tenant files in {folder / 'tenants'}.")
    if not yes:
        for name in chosen:
            _confirm(name, delete_volumes)

    def destroy_tenant(name: str, recorder: Recorder) -> list[str]:
        volumes = destruction.destroy(
            runner,
            chosen[name],
            recorder,
            delete_volumes=delete_volumes,
            forget_controllers=forget_controllers,
            recorded=records.keys(),
        )
        if has_records:
            record_store_of(fleet, runner.backend).delete(name)
        return volumes

    outcomes = batch.run_named(list(chosen), destroy_tenant, parallel, Redactor(fleet))
    if as_json:
        field = "deletedVolumes" if delete_volumes else "keptVolumes"
        terminal.show_json({"tenants": [{**each.as_json(), field: each.result} for each in outcomes]})
    else:
        for outcome in outcomes:
            _show(outcome, delete_volumes, has_file=outcome.tenant in fleet.tenants)
    batch.finish(outcomes)


def _records_if_readable(runner: Runner) -> Mapping[str, TenantRecord]:
    """They only help to find tenants, so a destroy can do without them."""
    with suppress(TenantryError):
        return record_store_of(runner.fleet, runner.backend).load()
    return {}


def _confirm(name: str, delete_volumes: bool) -> None:
    what = (
        "its VMs, its cluster's data and ALL ITS VOLUMES"
        if delete_volumes
        else "its VMs and its cluster's data"
    )
    terminal.confirm(name, f"Destroying {name} deletes {what}", "destroyed")


def _show(outcome: batch.Outcome[list[str]], deleted: bool, *, has_file: bool) -> None:
    terminal.show(f"{outcome.tenant}: {'failed' if outcome.error else 'destroyed'} ({outcome.tally})")
    if outcome.result:
        command = f"`tenantry destroy {outcome.tenant} --delete-volumes`"
        condition = "" if has_file else "With a valid file that has its id and site, "
        kept = f"These volumes were kept. {condition}{command} deletes them:"
        terminal.show(bullet_list("These volumes were deleted:" if deleted else kept, outcome.result))
