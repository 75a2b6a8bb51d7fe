from pathlib import Path

import click

from tenantry.automation import batch, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine import destruction
from tenantry.automation.engine.events import Recorder
from tenantry.automation.reconcile.record_store import record_store_of
from tenantry.fleet.errors import InputError, bullet_list
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant


@click.command()
@options.tenants
@options.fleet
@click.option(
    "--delete-volumes", is_flag=True, help="Delete the tenant's volumes too. This cannot be undone."
)
@click.option(
    "--forget-controllers",
    is_flag=True,
    help="Do not contact the management cluster. Use it if that is gone for good.",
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
    """You are asked to type each tenant's name. The tenant's cluster does not have to be reachable."""
    if yes and not names:
        raise InputError("With --yes, name each tenant: an empty variable must not destroy the whole fleet.")
    fleet = load_fleet(folder)
    chosen = [fleet.tenant(name).name for name in fleet.names(names)]
    runner = batch.runner_for(fleet)
    if not yes:
        for name in chosen:
            _confirm(name, delete_volumes)

    def destroy_tenant(tenant: Tenant[SiteSettings], recorder: Recorder) -> list[str]:
        volumes = destruction.destroy(
            runner, tenant, recorder, delete_volumes=delete_volumes, forget_controllers=forget_controllers
        )
        if not (forget_controllers and fleet.file.runner.namespace):
            record_store_of(fleet, runner.backend).delete(tenant.name)
        return volumes

    outcomes = batch.run_each(fleet, chosen, destroy_tenant, parallel)
    if as_json:
        field = "deletedVolumes" if delete_volumes else "keptVolumes"
        terminal.show_json({"tenants": [{**each.as_json(), field: each.result} for each in outcomes]})
    else:
        for outcome in outcomes:
            _show(outcome, delete_volumes)
    batch.finish(outcomes)


def _confirm(name: str, delete_volumes: bool) -> None:
    what = (
        "its VMs, its cluster's data and ALL ITS VOLUMES"
        if delete_volumes
        else "its VMs and its cluster's data"
    )
    terminal.confirm(name, f"Destroying {name} deletes {what}", "destroyed")


def _show(outcome: batch.Outcome[list[str]], deleted: bool) -> None:
    terminal.show(f"{outcome.tenant}: {'failed' if outcome.error else 'destroyed'} ({outcome.tally})")
    if outcome.result:
        kept = f"These volumes were kept. `tenantry destroy {outcome.tenant} --delete-volumes` deletes them:"
        terminal.show(bullet_list("These volumes were deleted:" if deleted else kept, outcome.result))
