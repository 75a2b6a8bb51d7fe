import time
from functools import partial
from pathlib import Path
from typing import Any

import click

from tenantry.automation import batch, exit_codes, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine.events import Recorder
from tenantry.automation.reconcile import single_pass, views
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.decision import NoAction, ObservedTenant, PlannedAction, Request, decide
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.clients.kubernetes import health
from tenantry.clients.kubernetes.client import management_kubeconfig
from tenantry.fleet.errors import bullet_list
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sites import kind_of

View = dict[str, Any]

_RUNS_SHOWN = 10


@click.command()
@options.tenants
@options.fleet
@options.parallel
@options.json
@options.verbose
def status(names: tuple[str, ...], folder: Path, parallel: int, as_json: bool) -> None:
    """It asks the live clusters, and exits 1 unless every tenant is ready. With names, it adds their runs."""
    assessor, freshness = single_pass.assessor_for(load_fleet(folder)), Freshness(time.time(), thorough=True)
    chosen = single_pass.select_tenants(assessor, names, freshness.since)
    outcomes = batch.run_named(chosen, partial(_status, assessor, freshness), parallel)
    found = [
        each.result or _view(assessor.record_of(each.tenant), "Unknown", [str(each.error)])
        for each in outcomes
    ]
    if as_json:
        terminal.show_json({"tenants": found})
    elif found:
        _show(found, with_runs=bool(names))
    else:
        terminal.say(f"There are no tenant files in {folder / 'tenants'}.")
    is_well = all(each["state"] in ("Ready", "Destroyed") for each in found)
    batch.finish(outcomes, exit_codes.OK if is_well else exit_codes.FAILED)


def _status(assessor: Assessor, freshness: Freshness, name: str, _: Recorder) -> View:
    seen = assessor.observe(assessor.record_of(name), freshness)
    decision = decide(seen, Request())
    record = assessor.with_conditions(
        seen, decision if isinstance(decision, NoAction) else _waiting(seen, decision)
    )
    if record.state in ("Orphaned", "Destroyed", "NotFound", "Forgotten"):
        return _view(record, record.state, list(seen.health.problems if seen.health else ()))
    if (
        seen.health
        and record.applied
        and record.applied.stamp == seen.stamp
        and assessor.stores.records.are_shared
    ):
        return _view(record, "NotReady" if seen.health.problems else "Ready", list(seen.health.problems))
    return _from_the_state(assessor, record)


def _waiting(seen: ObservedTenant, work: PlannedAction) -> NoAction:
    """A run is due. The record says whether one is under way, or has failed."""
    synced, attempt = seen.record.conditions.get("Synced"), seen.record.attempt
    if synced and attempt and not attempt.ok:
        return NoAction(synced.reason, synced.message)
    return (
        NoAction("Applied")
        if work.is_maintenance
        else NoAction("Pending", f"A run is due, because {work.cause}.")
    )


def _from_the_state(assessor: Assessor, record: TenantRecord) -> View:
    """For a tenant that plain `pulumi` or another machine has applied."""
    runner, tenant = assessor.desired.runner, assessor.desired.fleet.tenant(record.tenant)
    stored = runner.stored(tenant)
    kubeconfig = stored.admin_credential("Kubeconfig")
    if record.state == "Applying" and not stored.nodes:
        return _view(record, "NotReady", ["its first run is under way, or was killed"])
    if stored.is_empty:
        remedy = "If it is new, run `tenantry up`; if not, check `state`"
        return _view(record, "NotCreated", [f"{runner.state} does not hold it. {remedy}"])
    if not (kubeconfig and stored.nodes):
        return _view(record, "NotReady", [f"its first run has not finished; run: tenantry up {tenant.name}"])
    with health.health_checker(kubeconfig, management_kubeconfig(tenant)) as health_checker:
        faults = health_checker.problems(stored.nodes, kind_of(tenant.site).controllers(tenant).workloads)
    record = record.with_condition(
        "Ready", not faults, "Unhealthy" if faults else "Healthy", "\n".join(faults), now=assessor.clock.now()
    )
    cluster = {"endpoint": stored.endpoint, "nodes": [node.name for node in stored.nodes]}
    return _view(record, "NotReady" if faults else "Ready", faults) | cluster


def _view(record: TenantRecord, state: str, faults: list[str]) -> View:
    return views.of(record, with_runs=True) | {"state": state, "faults": faults}


def _show(found: list[View], *, with_runs: bool) -> None:
    def conditions(view: View) -> dict[str, View]:
        return {each["type"]: each for each in view["conditions"]}

    rows = (
        [
            each["tenant"],
            each["state"],
            conditions(each).get("Synced", {}).get("reason", "-"),
            each["site"],
            len(each["nodes"]),
            each["commit"][:8] or "-",
            each["endpoint"],
        ]
        for each in found
    )
    terminal.show_table(["TENANT", "STATE", "SYNC", "SITE", "NODES", "COMMIT", "ENDPOINT"], rows)
    for view in found:
        others = [
            f"{each['reason']}: {each['message']}".replace("\n", "\n    ")
            for each in view["conditions"]
            if each["type"] != "Ready" and each["message"]
        ]
        if lines := [*view["faults"], *others] if view["state"] != "Unknown" else []:
            terminal.show(bullet_list(f"\n{view['tenant']}:", lines))
        if with_runs and view["runs"]:
            terminal.show(f"\nThe last runs of {view['tenant']}:")
            runs = (
                [
                    run["started"][:19].replace("T", " "),
                    run["action"],
                    run["outcome"],
                    f"{run['seconds']:.0f} s",
                    run["commit"][:8] or "-",
                    run["changes"] or "-",
                    run["cause"],
                ]
                for run in view["runs"][:_RUNS_SHOWN]
            )
            terminal.show_table(
                ["STARTED (UTC)", "ACTION", "OUTCOME", "TOOK", "COMMIT", "CHANGES", "BECAUSE"], runs
            )
