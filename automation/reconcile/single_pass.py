"""Reconciles the fleet once, for commands such as `up` that exit afterwards."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenantry.automation import batch
from tenantry.automation.batch import Outcome
from tenantry.automation.engine.cancellation import Cancellation
from tenantry.automation.engine.events import Recorder
from tenantry.automation.reconcile.assessor import Assessor, Freshness, Stores
from tenantry.automation.reconcile.decision import Request
from tenantry.automation.reconcile.dependencies import Dependencies
from tenantry.automation.reconcile.desired import DesiredFleet
from tenantry.automation.reconcile.reconciler import Reconciler, Result
from tenantry.clients.git import Repository
from tenantry.fleet.errors import FileError, InputError
from tenantry.fleet.loading.fleet import Fleet


def assessor_for(
    fleet: Fleet, settings: Mapping[str, str] | None = None, *, ignores_windows: bool = False
) -> Assessor:
    desired = DesiredFleet(batch.runner_for(fleet, settings), _commit_of(fleet))
    stores = Stores(desired, Dependencies())
    stores.records.load()
    return Assessor(desired, stores, ignores_windows=ignores_windows)


def select_tenants(assessor: Assessor, asked: Sequence[str], since: float) -> list[str]:
    """Returns the tenants that were asked for, or else all, including those on a site that have no file."""
    fleet = assessor.desired.fleet
    if not (asked and {*asked} <= {*fleet.names()}):
        for site in fleet.sites:
            assessor.stores.observations.inventory(fleet, site, since)
    known = assessor.names()
    fleet.names([name for name in asked if name not in known])
    return list(dict.fromkeys(asked)) or known


def reconcile_all(
    assessor: Assessor, asked: Sequence[str], request: Request, parallel: int
) -> list[Outcome[Result]]:
    """Reconciles the chosen tenants, wave by wave, until none can move on."""
    freshness, fleet = Freshness(assessor.clock.time(), thorough=True), assessor.desired.fleet

    def reconcile(name: str, recorder: Recorder) -> Result:
        settings = assessor.desired.settings
        # Someone else may have applied other files, and only a run can tell.
        may_be_outdated = not (assessor.stores.records.are_shared or settings.policy_for(name).paused)
        own = replace(request, force=request.force or may_be_outdated)
        return Reconciler(assessor, recorder, Cancellation()).reconcile(name, own, freshness)

    outcomes: dict[str, Outcome[Result]] = {}
    names = select_tenants(assessor, asked, freshness.since)
    while names:
        for outcome in batch.run_named(names, reconcile, parallel, assessor.redact):
            result = outcome.result
            is_invalid = result and result.record.state == "InvalidFile"
            error = FileError(fleet.findings[outcome.tenant]) if is_invalid else result and result.error
            shown = batch.redacted(error, assessor.redact) if error else None
            outcomes[outcome.tenant] = replace(outcome, error=outcome.error or shown)
        waiting = [each.result.record for each in outcomes.values() if each.result and not each.error]
        names = [
            each.tenant
            for each in waiting
            if each.state in ("Waiting", "Held")
            and _can_move_on(assessor, each.tenant, each.site, each.state)
        ]
    return list(outcomes.values())


def _can_move_on(assessor: Assessor, name: str, site: str, state: str) -> bool:
    wave = assessor.wave(site)
    return name in wave.admitted or bool(wave.failed) != (state == "Held")


def _commit_of(fleet: Fleet) -> str:
    """Returns the commit that the fleet's files are at, or nothing if they differ from it."""
    try:
        repository, inside = Repository.containing(fleet.folder)
        is_committed = repository.tracks(inside) and not repository.has_uncommitted_changes(inside)
        return repository.commit("HEAD") if is_committed else ""
    except InputError:
        return ""
