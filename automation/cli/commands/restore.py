from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from tenantry.automation import batch, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine import backups
from tenantry.automation.reconcile import single_pass
from tenantry.automation.reconcile.decision import Request
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.fleet_file import TIMEOUT_VARIABLE


@click.command()
@click.argument("name", metavar="TENANT")
@options.fleet
@click.option(
    "--from", "backup_name", metavar="BACKUP", help="As `backup --list` names it. Default: the newest."
)
@click.option("--force", is_flag=True, help="Restore even if etcd is healthy.")
@options.timeout
@options.yes
@options.json
@options.verbose
def restore(
    name: str,
    folder: Path,
    backup_name: str | None,
    force: bool,
    timeout: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """A restore creates the VMs or pods that are gone, wipes etcd, and starts it from the backup."""
    fleet = load_fleet(folder)
    tenant = fleet.tenant(name)
    assessor = single_pass.assessor_for(fleet, {TIMEOUT_VARIABLE: f"{fleet.file.timeout(timeout)}s"})
    runner = assessor.desired.runner
    chosen = backups.choose(runner, tenant, backup_name, force=force)
    backup = chosen.backup
    if chosen.resumes:
        terminal.say(f"Finishing the restore of {backup.name}. etcd runs already, and is not wiped again.")
    elif not yes:
        loss = f"all that its cluster has stored since {backup.taken:%Y-%m-%d %H:%M} UTC"
        terminal.confirm(name, f"Restoring {name} loses {loss}", "restored")
    outcomes = batch.run_each(fleet, [name], partial(backups.restore, runner, chosen=chosen), 1)
    error, changes = outcomes[0].error, outcomes[0].tally
    if not error:
        # The Helm releases in the cluster are as old as the backup, so a refreshing run updates them.
        (after,) = single_pass.reconcile_all(
            assessor,
            [name],
            Request(
                manual=True, named=True, force=True, refresh=True, cause=f"it was restored from {backup.name}"
            ),
            1,
        )
        outcomes, error = [replace(outcomes[0], error=after.error)], after.error
    if as_json:
        terminal.show_json({"tenants": [outcomes[0].as_json() | {"backup": backup.name}]})
    else:
        terminal.show(f"{name}: {'failed' if error else f'restored from {backup.name}'} ({changes})")
    batch.finish(outcomes)
