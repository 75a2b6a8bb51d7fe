from functools import partial
from pathlib import Path

import click

from tenantry.automation import batch, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine.rebuild import procedure
from tenantry.automation.engine.rebuild.procedure import Recovered
from tenantry.fleet.loading.fleet import load_fleet


@click.command()
@click.argument("name", metavar="TENANT")
@options.fleet
@click.option(
    "--from",
    "backup",
    metavar="BACKUP",
    help="Take the CAs from this backup. Default: from the state if it has them, else from the newest.",
)
@options.yes
@options.json
@options.verbose
def recover(name: str, folder: Path, backup: str | None, yes: bool, as_json: bool) -> None:
    """It writes only the state, and keeps the one that it replaces. It touches neither etcd nor a VM.

    What the files would change is left for the next `up`.
    """
    fleet = load_fleet(folder)
    fleet.tenant(name)
    work = partial(procedure.recover, batch.runner_for(fleet), backup=backup)
    (outcome,) = batch.run_each(fleet, [name], work, 1)
    if as_json:
        terminal.show_json({"tenants": [outcome.as_json() | _as_json(outcome.result)]})
    else:
        terminal.show(f"{name}: {_summary(name, outcome.result)}")
    batch.finish([outcome])


def _as_json(result: Recovered | None) -> dict[str, object]:
    return {
        "state": result and result.condition,
        "recovered": bool(result and result.condition != "sound"),
        "backup": result and result.backup,
        "kept": result and result.kept,
    }


def _summary(name: str, result: Recovered | None) -> str:
    if result is None:
        return "failed"
    if result.condition == "sound":
        return "its state is sound, so there is nothing to do"
    kept = [f"The former state is kept as {result.kept}"] if result.kept else []
    if not result.is_rebuilt:
        return "\n".join(["its state was damaged, and was removed, since its site does not have it", *kept])
    why = f" ({'; '.join(result.reasons)})" if result.reasons else ""
    source = f"backup {result.backup}" if result.backup else "the former state"
    return "\n".join(
        [
            f"recovered. Its state was {result.condition}{why}, and was rebuilt with the CAs of {source}.",
            *kept,
            f"To see what the files would change: tenantry preview {name}",
        ]
    )
