import time
from functools import partial
from pathlib import Path
from typing import Any

import click

from tenantry.automation import batch, exit_codes, terminal
from tenantry.automation.cli import options
from tenantry.automation.engine import etcd_members
from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.reconcile import single_pass, views
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.decision import NoAction, Request, as_pending, decide, is_forgotten
from tenantry.automation.reconcile.observed import SiteStatus
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.clients.kubernetes import health
from tenantry.clients.kubernetes.client import management_kubeconfig
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.loading.fleet import load_fleet

View = dict[str, Any]

_RUNS_SHOWN = 10


@click.command()
@options.tenants
@options.fleet
@options.parallel
@options.json
@options.verbose
def status(names: tuple[str, ...], folder: Path, parallel: int, as_json: bool) -> None:
    """This command asks the live clusters, and exits 1 unless every tenant is ready.

    If you name tenants, it also lists their last runs.
    """
    assessor, freshness = single_pass.assessor_for(load_fleet(folder)), Freshness(time.time(), thorough=True)
    chosen = single_pass.select_tenants(assessor, names, freshness.since)
    outcomes = batch.run_named(chosen, partial(_status, assessor, freshness), parallel, assessor.redact)
    tenant_views = [
        each.result
        or _view(assessor.with_tags(assessor.record_of(each.tenant)), "Unknown", [str(each.error)])
        for each in outcomes
    ]
    if as_json:
        terminal.show_json({"tenants": tenant_views})
    elif tenant_views:
        _show(tenant_views, with_runs=bool(names))
    else:
        terminal.say(f"There are no tenant files in {folder / 'tenants'}.")
    all_ready = all(each["state"] in ("Ready", "Destroyed", "Forgotten") for each in tenant_views)
    batch.finish(outcomes, exit_codes.OK if all_ready else exit_codes.FAILED)


def _status(assessor: Assessor, freshness: Freshness, name: str, _: Recorder) -> View:
    """Returns a tenant's status: from its record if that is current, and otherwise from its state."""
    observed = assessor.observe(assessor.record_of(name), freshness)
    decision = decide(observed, Request())
    record = assessor.with_conditions(
        observed, decision if isinstance(decision, NoAction) else as_pending(observed, decision)
    )
    if isinstance(decision, NoAction) and is_forgotten(observed, decision):
        return _view(record.with_fields(conditions={}), "Forgotten", [])
    problems = assessor.apart_from_leaving(record, observed.health.problems) if observed.health else []
    if record.state in ("Orphaned", "Destroyed", "NotFound", "Damaged"):
        return _view(record, record.state, problems)
    applied, site = record.applied, observed.site
    is_current = applied and applied.stamp == observed.stamp and assessor.stores.records.are_shared
    if observed.health and applied and is_current and (site is None or site.record == applied.site_record):
        return _view(record, "NotReady" if problems else "Ready", problems)
    return _status_from_state(assessor, record, site)


def _status_from_state(assessor: Assessor, record: TenantRecord, site: SiteStatus | None) -> View:
    """Checks a tenant by its Pulumi state, since plain `pulumi` or another machine may have applied it."""
    runner, tenant = assessor.desired.runner, assessor.desired.fleet.tenant(record.tenant)
    try:
        stored = runner.stored(tenant)
    except TenantryError as error:
        if error.code != "state-unreadable":
            raise
        return _view(record, "StateUnreadable", [str(error)])
    kubeconfig = stored.admin_credential("Kubeconfig")
    if record.state == "Applying" and not stored.is_bootstrapped:
        return _view(record, "NotReady", ["its first run is under way, or was killed"])
    if fault := _fault_of_state(record, stored, site, runner.backend):
        return _view(record, fault[0], [fault[1]])
    if not (kubeconfig and stored.is_bootstrapped):
        return _view(record, "NotReady", [f"its first run has not finished; run: tenantry up {tenant.name}"])
    with health.health_checker(kubeconfig, management_kubeconfig(tenant)) as health_checker:
        problems = health_checker.problems(stored.nodes, health.watched_workloads(tenant))
    problems = assessor.apart_from_leaving(record, problems)
    # An API that answers proves a single member healthy, but not each of several.
    members = [node.name for node in stored.nodes if node.is_control_plane]
    if not problems and len(members) > 1:
        problems = list(etcd_members.split_by_health(stored, among=members)[1].values())
    record = record.with_condition(
        "Ready",
        not problems,
        "Unhealthy" if problems else "Healthy",
        "\n".join(problems),
        now=assessor.clock.now(),
    )
    nodes = [node.name for node in stored.nodes]
    cluster = {"endpoint": stored.endpoint, "hosted": stored.is_hosted, "nodes": nodes}
    return _view(record, "NotReady" if problems else "Ready", problems) | cluster


def _fault_of_state(
    record: TenantRecord, stored: StoredStack, site: SiteStatus | None, backend: Backend
) -> tuple[str, str] | None:
    """Returns the tenant's state and what to do about it, if its stack is absent or behind its site."""
    recover = f"tenantry recover {record.tenant}"
    is_live = site.is_present if site else record.applied is not None
    if is_live and (stored.is_empty or (site and site.ca and site.ca != stored.ca)):
        remedy = f"Check `state` in fleet.yaml. If its state is lost, run: {recover}"
        return "StateMissing", f"it has been made, but {backend} does not hold it. {remedy}"
    if stored.is_empty and site and site.knows_its_tenants and site.shows_nothing:
        remedy = f"To make it, run: tenantry up {record.tenant}"
        return "NotCreated", f"neither its site nor {backend} holds it: it is new, or was destroyed. {remedy}"
    if stored.is_empty:
        remedy = f"If it is new, run `tenantry up`. If not, check `state` in fleet.yaml, or run: {recover}"
        return "NotCreated", f"{backend} does not hold it. {remedy}"
    # A run writes the site's serial a moment after the state's, so none that is under way shows here.
    if site and site.serial > stored.serial:
        evidence = f"its state has serial {stored.serial}, and its site has seen {site.serial}"
        return "StateOutdated", f"{evidence}. Put the newest state back, or run: {recover}"
    return None


def _view(record: TenantRecord, state: str, problems: list[str]) -> View:
    return views.of(record, with_runs=True) | {"state": state, "faults": problems}


def _show(tenant_views: list[View], *, with_runs: bool) -> None:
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
            terminal.pairs(each["tags"]),
        ]
        for each in tenant_views
    )
    last = "TAGS" if any(each["tags"] for each in tenant_views) else ""
    terminal.show_table(["TENANT", "STATE", "SYNC", "SITE", "NODES", "COMMIT", "ENDPOINT", last], rows)
    for view in tenant_views:
        others = [
            f"{each['reason']}: {each['message']}".replace("\n", "\n    ")
            for each in view["conditions"]
            if each["type"] != "Ready" and each["message"]
        ]
        others += [
            f"a post-mortem of the node that was replaced is in {run['postMortem']}"
            for run in view["runs"][: _RUNS_SHOWN if with_runs else 1]
            if run["postMortem"]
        ]
        # The error of a tenant whose state is unknown is printed at the end.
        if view["state"] != "Unknown" and (lines := [*view["faults"], *others]):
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
