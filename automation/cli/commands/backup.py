from dataclasses import asdict
from pathlib import Path

import click

from tenantry.automation import batch, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine import backups
from tenantry.clients.backups import BackupStore
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import Fleet, load_fleet
from tenantry.fleet.suggestions import suggestion


@click.command()
@options.tenants
@options.fleet
@click.option("--list", "only_list", is_flag=True, help="Take none, and list those that there are.")
@options.parallel
@options.json
@options.verbose
def backup(names: tuple[str, ...], folder: Path, only_list: bool, parallel: int, as_json: bool) -> None:
    """A backup is an encrypted snapshot of etcd, with the cluster's CAs. It does not hold volumes' data."""
    fleet = load_fleet(folder)
    if only_list:
        _show_backups(fleet, names, as_json)
        return
    chosen, runner = fleet.names(names), batch.runner_for(fleet)
    outcomes = batch.run_each(
        fleet, chosen, lambda tenant, _: backups.take(runner, tenant, "manual"), parallel
    )
    if as_json:
        terminal.show_json(
            {
                "tenants": [
                    {"tenant": each.tenant, "backup": each.result, "error": each.error and str(each.error)}
                    for each in outcomes
                ]
            }
        )
    else:
        for each in outcomes:
            terminal.show(f"{each.tenant}: {f'saved {each.result}' if each.result else 'failed'}")
    batch.finish(outcomes)


def _show_backups(fleet: Fleet, names: tuple[str, ...], as_json: bool) -> None:
    """Lists backups, also of tenants whose files are gone."""
    settings, known = fleet.file.backups, fleet.names()
    if not (names and {*names} <= {*known}):
        known = sorted({*known, *BackupStore.tenants_in(settings)})
    for name in names:
        if name not in known:
            raise InputError(
                f"Tenant {name!r} has neither a file in {fleet.folder / 'tenants'} nor a backup; "
                f"{suggestion(name, known)}"
            )
    found = [
        (name, each)
        for name in dict.fromkeys(names or known)
        for each in BackupStore(settings, name).list_backups()
    ]
    if as_json:
        terminal.show_json(
            {
                "backups": [
                    {"tenant": name, **asdict(each), "taken": each.taken.isoformat()} for name, each in found
                ]
            }
        )
    else:
        rows = (
            [name, f"{each.taken:%Y-%m-%d %H:%M:%S}", f"{each.size / 2**20:.1f}Mi", each.name]
            for name, each in found
        )
        terminal.show_table(["TENANT", "TAKEN (UTC)", "SIZE", "BACKUP"], rows)
