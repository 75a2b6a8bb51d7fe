import time
from functools import partial
from pathlib import Path

import click

from tenantry.automation import batch, exit_codes, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine.events import Recorder
from tenantry.automation.reconcile import single_pass
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.loading.fleet import load_fleet

_NO_RECORD = "its site has no readable record of it"


@click.command()
@options.tenants
@options.fleet
@click.option("--check", is_flag=True, help="Exit 3 if anything has drifted.")
@click.option("--refresh", is_flag=True, help="Also have Pulumi read every resource. Slow, and finds more.")
@options.parallel
@options.json
@options.verbose
def drift(
    names: tuple[str, ...], folder: Path, check: bool, refresh: bool, parallel: int, as_json: bool
) -> None:
    """This command reads each site once, in bulk, and writes nothing. `up --refresh` corrects the drift."""
    fleet = load_fleet(folder)
    assessor, freshness = single_pass.assessor_for(fleet), Freshness(time.time())
    chosen = single_pass.select_tenants(assessor, names, freshness.since)
    find_drift = partial(_drift, assessor, freshness, refresh)
    outcomes = batch.run_named(chosen, find_drift, parallel, assessor.redact)
    if as_json:
        tenants = [
            {
                "tenant": each.tenant,
                "live": each.result is not None,
                "drift": each.result or [],
                "error": each.error and str(each.error),
            }
            for each in outcomes
        ]
        terminal.show_json({"tenants": tenants})
    else:
        for outcome in outcomes:
            terminal.show(_summary(outcome))
        # A tenant without a record would be made again.
        correctable = [each.tenant for each in outcomes if each.result and each.result != [_NO_RECORD]]
        if drifted := [name for name in correctable if name in fleet.tenants]:
            terminal.say(f"To correct it, run: tenantry up {' '.join(drifted)} --refresh")
    batch.finish(
        outcomes,
        exit_codes.CHANGES_FOUND if check and any(each.result for each in outcomes) else exit_codes.OK,
    )


def _summary(outcome: batch.Outcome[list[str] | None]) -> str:
    if outcome.error:
        return f"{outcome.tenant}: failed"
    if outcome.result is None:
        return f"{outcome.tenant}: not live"
    if outcome.result:
        return bullet_list(f"{outcome.tenant}: drifted", outcome.result)
    return f"{outcome.tenant}: no drift"


def _drift(
    assessor: Assessor, freshness: Freshness, refresh: bool, name: str, recorder: Recorder
) -> list[str] | None:
    """Returns what has drifted, or None if the tenant is not live."""
    observed = assessor.observe(assessor.record_of(name), freshness)
    if observed.site is None:
        raise TenantryError(assessor.last_read_of(observed.record).error)
    if name not in assessor.desired.fleet.names():
        return ["it is on its site, but has no file"] if observed.site.is_present else None
    tenant = assessor.desired.fleet.tenant(name)
    if not observed.site.is_present:
        return [_NO_RECORD] if observed.record.applied else None
    if not refresh:
        return observed.drift
    assessor.desired.runner.find_drift(tenant, recorder)
    from_bulk_read = [each for each in observed.drift if each not in observed.record.hidden_drift]
    return [
        *from_bulk_read,
        *sorted(f"a full refresh would {each.action} {each}" for each in recorder.changes),
    ]
