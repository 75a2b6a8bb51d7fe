from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import click

from tenantry.automation import batch, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine.rebuild import procedure
from tenantry.automation.engine.rebuild.procedure import Recovered
from tenantry.automation.reconcile.record_store import RecordStore, record_store_of
from tenantry.fleet.errors import TenantryError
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
    runner = batch.runner_for(fleet)
    (outcome,) = batch.run_each(fleet, [name], partial(procedure.recover, runner, backup=backup), 1)
    if outcome.result and outcome.result.is_rebuilt:
        with suppress(TenantryError):  # the records may be in a management cluster that is down
            _forget_failure(record_store_of(fleet, runner.backend), name)
    if as_json:
        terminal.show_json({"tenants": [outcome.as_json() | _as_json(outcome.result)]})
    else:
        terminal.show(f"{name}: {_summary(name, outcome.result)}")
    batch.finish([outcome])


def _forget_failure(records: RecordStore, name: str) -> None:
    """Ends the back-off of a run that the former state has failed, and drops its advice to recover."""
    record = records.get(name)
    if record.attempt and record.attempt.ok is False:
        now = datetime.now(UTC)
        record = record.with_condition("Synced", False, "Pending", "Its state was rebuilt.", now=now)
        records.put(record.with_fields(attempt=None))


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
    former = "the former state" if result.condition == "outdated" else "its last whole checkpoint"
    source = f"backup {result.backup}" if result.backup else former
    return "\n".join(
        [
            f"recovered. Its state was {result.condition}{why}, and was rebuilt with the CAs of {source}.",
            *kept,
            f"To see what the files would change: tenantry preview {name}",
        ]
    )
