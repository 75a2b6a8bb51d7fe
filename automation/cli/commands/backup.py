from dataclasses import asdict
from pathlib import Path

import click

from tenantry.automation import batch, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine import backups
from tenantry.fleet.loading.fleet import load_fleet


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
    chosen, runner = fleet.names(names), batch.runner_for(fleet)
    if only_list:
        found = [
            (name, each) for name in chosen for each in backups.backup_store_of(runner, name).list_backups()
        ]
        if as_json:
            terminal.show_json(
                {
                    "backups": [
                        {"tenant": name, **asdict(each), "taken": each.taken.isoformat()}
                        for name, each in found
                    ]
                }
            )
        else:
            rows = (
                [name, f"{each.taken:%Y-%m-%d %H:%M:%S}", f"{each.size / 2**20:.1f}Mi", each.name]
                for name, each in found
            )
            terminal.show_table(["TENANT", "TAKEN (UTC)", "SIZE", "BACKUP"], rows)
        return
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
