"""Observes one tenant, decides, acts and records. It rereads everything, so any event may call it."""

import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from tenantry.automation.engine.cancellation import Cancellation, StoppedError
from tenantry.automation.engine.events import Recorder, tally
from tenantry.automation.engine.ownership import ForeignResourceError
from tenantry.automation.engine.planner import Planner
from tenantry.automation.engine.removal import CalledOffError, nodes_digest
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state.locks import HeldError, StaleLockBreaker, exclusive_lock
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.engine.windows import WindowClosedError
from tenantry.automation.reconcile import backoff
from tenantry.automation.reconcile.applying import Applier
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.decision import (
    DESTROY,
    Action,
    PlannedAction,
    Request,
    decide,
    is_forgotten,
    state_of_files,
)
from tenantry.automation.reconcile.locating import locate
from tenantry.automation.reconcile.observed import ObservedTenant
from tenantry.automation.reconcile.record import Attempt, Run, ScalingAttempt, TenantRecord
from tenantry.automation.reconcile.record_store import Merge, keeping_health
from tenantry.automation.reconcile.replacing import RemovalOrder
from tenantry.clients.clock import Clock
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.scaling.record import NodeRecord
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import is_name
from tenantry.fleet.tenant import Tenant

_WRITERS_KEPT = 10
# A failure of one of these does not count as a failure of the tenant.
_NON_APPLYING_ACTIONS = (Action.CHECK, Action.START, Action.BACKUP)


@dataclass(frozen=True)
class LeaseTerm:
    """One unbroken period in which a controller holds a site."""

    since: float
    lasts: Callable[[], bool]


@dataclass(frozen=True)
class Result:
    """What one reconciliation came to."""

    record: TenantRecord
    # None if nothing was run.
    run: Run | None = None
    error: TenantryError | None = None


@dataclass(frozen=True)
class Reconciler:
    """Reconciles one tenant, once."""

    assessor: Assessor
    recorder: Recorder
    cancellation: Cancellation
    lease_term: LeaseTerm | None = None
    # In place of the node record, for a tenant that has none.
    orders: NodeRecord | None = None
    # For a write without a run. In the controller, it keeps what a watch has recorded meanwhile.
    merge: Merge | None = None

    def reconcile(self, name: str, request: Request, freshness: Freshness) -> Result:
        records = self.assessor.stores.records
        before = records.get(name)
        observed = self._with_newest_orders(self.assessor.observe(before, freshness))
        decision = decide(observed, request)
        if isinstance(decision, PlannedAction):
            self.cancellation.check()
            if decision.action in _NON_APPLYING_ACTIONS:
                return self._run(observed, decision)
            return self._run_exclusively(before, observed, decision, request)
        record = self.assessor.with_conditions(observed, decision)
        if is_forgotten(observed, decision):
            records.delete(name)
            record = record.with_fields(conditions={}).with_condition(
                "Synced", False, "Forgotten", "Nothing of it is left.", now=observed.now
            )
        elif record != before:
            self._store(record, self.merge)
        return Result(record)

    def _with_newest_orders(self, observed: ObservedTenant) -> ObservedTenant:
        record, orders = observed.record, self.orders
        if record.applied and record.applied.has_node_record:
            with suppress(TenantryError):  # a run says why
                orders = self.assessor.stores.node_records.get(self.assessor.desired.fleet, record.tenant)
        return replace(observed, node_record=orders) if orders else observed

    @property
    def _clock(self) -> Clock:
        return self.assessor.clock

    @property
    def _applier(self) -> Applier:
        return Applier(self.assessor, self.recorder, self.orders)

    def _run_exclusively(
        self, before: TenantRecord, observed: ObservedTenant, planned: PlannedAction, request: Request
    ) -> Result:
        """Runs under a lock, since in the record another process's run looks like one that was killed."""
        name, records = before.tenant, self.assessor.stores.records
        try:
            with exclusive_lock(self.assessor.desired.runner.backend.identity, f"the record of {name}"):
                if request.manual or _apart_from_health(records.get(name)) == _apart_from_health(before):
                    return self._run(observed, planned)
        except HeldError:
            if request.manual:
                raise
        return Result(before)

    def _run(self, observed: ObservedTenant, planned: PlannedAction) -> Result:
        run = Run(
            action=planned.action,
            cause=planned.cause,
            commit=self.assessor.desired.commit,
            started=self._clock.now(),
        )
        record, error = self._record_start(observed, planned).with_run(run), None
        self._store(record)
        self.recorder.began(planned.action, planned.cause)
        node = _node_to_remove(observed, planned)
        order = RemovalOrder(node, record, self.assessor, self._store) if node else None
        try:
            if order:
                self._remove_machine(observed, order)
                record = order.record
            record = self._act(observed, record, planned.action)
        except TenantryError as failure:
            error = self.cancellation.error or failure
        except Exception as failure:  # a bug of ours must back off too, and end no other tenant's run
            error = TenantryError(f"Tenantry failed with {type(failure).__name__}: {failure}")
        if error and self.recorder.deferred and planned.action not in (*_NON_APPLYING_ACTIONS, Action.SCALE):
            _point_out_waiting_changes(error, record.tenant)
        if error and order:
            record = order.record
        run = (order.record.runs[0] if order else run).with_fields(
            seconds=self._clock.time() - run.started.timestamp(),
            outcome=_outcome_of(error),
            changes=tally(self.recorder.changes) if planned.action not in _NON_APPLYING_ACTIONS else "",
            error=self.assessor.sanitize(str(error or "")),
        )
        if isinstance(error, CalledOffError):
            record = observed.record
        elif error and planned.action is Action.SCALE:
            record = self._record_failed_scaling(record, run, error)
        elif isinstance(error, WindowClosedError) and planned.action is not Action.CHECK:
            record = self._applier.blocked(observed, error)
        elif error and planned.action not in _NON_APPLYING_ACTIONS:
            record = self._record_failure(record, run, error)
        # Only a run whose gate has just seen every node ready says anything of health.
        has_passed_gate = not error and planned.action in (Action.APPLY, Action.CORRECT, Action.REPLACE)
        self._store(record := record.with_run(run), self._as_ready if has_passed_gate else keeping_health)
        return Result(record, run, error)

    def _record_start(self, observed: ObservedTenant, planned: PlannedAction) -> TenantRecord:
        """Returns the record that is stored before the action starts, so that a kill leaves a trace."""
        record, before = observed.record, observed.record.attempt
        if planned.action in _NON_APPLYING_ACTIONS and observed.site and observed.site.drift:
            # The action may leave it, and no other pass follows until the next sweep.
            record = self.assessor.with_drift(record, observed)
        if planned.action is Action.CHECK:
            return record.with_fields(refreshed=self._clock.now())
        record = record.with_fields(
            last_tried=record.last_tried | dict.fromkeys(_operations_of(observed, planned), self._clock.now())
        )
        if planned.action in _NON_APPLYING_ACTIONS:
            return record
        if self.lease_term:
            record = record.with_fields(
                writers=[*dict.fromkeys([*record.writers, socket.gethostname()])][-_WRITERS_KEPT:]
            )
        if planned.action is Action.SCALE:
            earlier = record.scaling
            record = self.assessor.with_synced(replace(observed, record=record), state_of_files(observed))
            failures = earlier.failures if earlier and earlier.goal == planned.cause else 0
            return record.with_fields(
                scaling=ScalingAttempt(goal=planned.cause, failures=failures, last_write=observed.last_write)
            )
        goal = observed.inputs.whole if observed.inputs and planned.action is not Action.DESTROY else DESTROY
        attempt = Attempt(goal=goal, failures=before.failures if before and before.goal == goal else 0)
        fleet_digest = self.assessor.desired.fleet_digest
        if goal != DESTROY and observed.is_due_in_waves:
            still_gates = bool(before and before.gates and not before.ok)
            # Its run also drains the nodes that are to leave, which any tenant can make fail.
            gates = record.tenant in observed.wave().gating and not observed.leaving
            attempt = attempt.with_fields(fleet_digest=fleet_digest, gates=still_gates or gates)
        elif before and before.fleet_digest == fleet_digest:
            # An edit of its own file does not wipe out a wave's failure. Only a success does.
            attempt = attempt.with_fields(fleet_digest=fleet_digest, gates=before.gates)
            if before.gates and before.failures:
                attempt = attempt.with_fields(failures=max(attempt.failures, 1))
        doing = "Destroying" if planned.action is Action.DESTROY else "Applying"
        return record.with_fields(attempt=attempt, scaling=None).with_condition(
            "Synced", False, doing, f"Because {planned.cause}.", now=self._clock.now()
        )

    def _remove_machine(self, observed: ObservedTenant, order: RemovalOrder) -> None:
        tenant = self.assessor.desired.fleet.tenant(order.record.tenant)
        remove = self.assessor.stores.dependencies.remove_machine
        remove(self._runner(observed, order.record), tenant, self.recorder, order)
        order.end()

    def _act(self, observed: ObservedTenant, record: TenantRecord, action: Action) -> TenantRecord:
        fleet, runner, name = self.assessor.desired.fleet, self._runner(observed, record), record.tenant
        dependencies = self.assessor.stores.dependencies
        if action is Action.CHECK:
            replace(runner, planner=Planner()).find_drift(fleet.tenant(name), self.recorder)
            found = (f"a full refresh would {each.action} {each}" for each in self.recorder.changes)
            return record.with_fields(hidden_drift=sorted(found))
        if action is Action.BACKUP:
            place = dependencies.take_backup(
                runner, fleet.stand_in(name, record.site, record.id), "scheduled"
            )
            self.recorder.note(f"saved {place}")
            return record.with_fields(backed_up=self._clock.now())
        if action is Action.START:
            # Another run may have stopped it on purpose, and only a folder's stamp is always fresh.
            # A tenant of which nothing can be applied has not been written since that was found.
            is_blocked = record.deferred is not None and bool(record.deferred.blocked_goal)
            if not is_blocked and (runner.backend.folder is None or observed.state_was_written):
                _require_same_nodes(record, runner.stored(fleet.tenant(name)))
            for node in observed.healing.start:
                dependencies.start_machine(fleet.tenant(name), node)
            # They get their full time to become Ready.
            return record.with_fields(
                unready={
                    node: since
                    for node, since in record.unready.items()
                    if node not in observed.healing.start
                }
            )
        if action is Action.DESTROY:
            tenant = self._tenant_to_destroy(observed, runner)
            recorded = self.assessor.stores.records.cached.keys()
            for volume in dependencies.destroy(
                runner,
                tenant,
                self.recorder,
                delete_volumes=False,
                forget_controllers=False,
                recorded=recorded,
            ):
                self.recorder.note(f"kept volume {volume}")
            gone = TenantRecord.blank(name).with_fields(
                site=tenant.spec.site, id=tenant.spec.id, runs=record.runs
            )
            return gone.with_fields(attempt=Attempt(goal=DESTROY, ok=True)).with_condition(
                "Synced", False, "Destroyed", "`runner.destroy` names it.", now=self._clock.now()
            )
        if action is Action.SCALE:
            return self._applier.scale(observed, record, runner)
        return self._applier.apply(observed, record, runner, action)

    def _tenant_to_destroy(self, observed: ObservedTenant, runner: Runner) -> Tenant[SiteSettings]:
        record, site = observed.record, observed.site
        if record.id:
            tenant = runner.fleet.stand_in(record.tenant, record.site, record.id)
        else:
            tenant = locate(runner, record.tenant, None, self.assessor.stores.dependencies.observer)
        # Without a state such a destroy would do nothing, and succeed.
        if site and not site.knows_its_tenants and not runner.stored(tenant).exists:
            raise InputError(
                f"{runner.backend} does not hold {tenant.name}, and its site cannot say whether it is live. "
                f"If it is, run: tenantry recover {tenant.name}. If not, run: tenantry destroy {tenant.name}"
            )
        return tenant

    def _record_failure(self, record: TenantRecord, run: Run, error: TenantryError) -> TenantRecord:
        """Counts the failure and sets the time of the retry. A run that was stopped is no failure."""
        now = self._clock.now()
        if isinstance(error, StoppedError) or record.attempt is None:
            return record.with_condition("Synced", False, "Pending", run.error, now=now)
        failures = record.attempt.failures + 1
        attempt = record.attempt.with_fields(
            ok=False, failures=failures, retry_at=self._retry_time(failures, error)
        )
        if isinstance(error, ForeignResourceError):
            # The change was never tried on this stack, so the refusal must not hold up the next wave.
            attempt = attempt.with_fields(gates=False)
        return record.with_fields(attempt=attempt).with_condition(
            "Synced", False, "Failed", run.error, now=now
        )

    def _record_failed_scaling(self, record: TenantRecord, run: Run, error: TenantryError) -> TenantRecord:
        """Does the same for a run that only scaled. It says nothing of the files, and holds up no wave."""
        assert record.scaling, "its start was recorded"
        afterwards = self.assessor.observe(record, Freshness(self._clock.time()))
        attempt = record.scaling.with_fields(last_write=afterwards.last_write)
        if isinstance(error, StoppedError) and not isinstance(error, WindowClosedError):
            return record.with_fields(scaling=attempt)
        failures = attempt.failures + 1
        attempt = attempt.with_fields(failures=failures, retry_at=self._retry_time(failures, error))
        return record.with_fields(scaling=attempt.with_fields(error=run.error)).with_condition(
            "Scaled", False, "ScalingFailed", run.error, now=self._clock.now()
        )

    def _retry_time(self, failures: int, error: TenantryError) -> datetime:
        longest = self.assessor.desired.settings.intervals.retry
        pause = backoff.seconds(failures, longest, permanent=backoff.is_permanent(error))
        return self._clock.now() + timedelta(seconds=pause)

    def _runner(self, observed: ObservedTenant, record: TenantRecord) -> Runner:
        """Returns a runner that can be cancelled, and that may lift the locks of a site's earlier holders."""
        runner = replace(
            self.assessor.desired.runner, cancellation=self.cancellation, may_disrupt=observed.may_disrupt
        )
        if self.lease_term is None:
            return runner
        return replace(
            runner,
            lock_breaker=partial(
                StaleLockBreaker, lapsed_hosts=record.writers, taken_over=self.lease_term.since
            ),
        )

    def _as_ready(self, own: TenantRecord, stored: TenantRecord) -> TenantRecord:
        """Counts the condition's `since` from what is stored, which may have changed during the run."""
        return keeping_health(own, stored).with_condition("Ready", True, "Healthy", now=self._clock.now())

    def _store(self, record: TenantRecord, merge: Merge | None = keeping_health) -> None:
        """Writes the record, unless the site has been lost and its records are the next holder's."""
        if is_name(record.tenant) and (self.lease_term is None or self.lease_term.lasts()):
            self.assessor.desired.runner.backend.prepare()
            self.assessor.stores.records.put(record, merge)


def _apart_from_health(record: TenantRecord) -> TenantRecord:
    return record.with_fields(conditions={**record.conditions, "Ready": None})


def _point_out_waiting_changes(error: TenantryError, tenant: str) -> None:
    """Adds to the error of a run outside a window, since what waits may be the revert that cures it."""
    if not isinstance(error, StoppedError):
        remedy = f"To apply the changes that wait for a window too, run: tenantry up {tenant} --now"
        error.args = (f"{error}\nThis run kept the settings in force. {remedy}",)


def _outcome_of(error: TenantryError | None) -> str:
    if error is None:
        return "succeeded"
    return "stopped" if isinstance(error, StoppedError) else "failed"


def _node_to_remove(observed: ObservedTenant, planned: PlannedAction) -> str | None:
    """Returns the node whose machine the action deletes. One that was seen to be gone is only made again."""
    node = observed.healing.replace if planned.action is Action.REPLACE else None
    return node if node and observed.site and observed.site.machines.get(node) != "gone" else None


def _require_same_nodes(record: TenantRecord, stored: StoredStack) -> None:
    if record.applied and record.applied.nodes_digest not in ("", nodes_digest(stored)):
        raise TemporaryError(
            "Nothing was started, because another run is at work or has changed the nodes. "
            f"If none is at work, run: tenantry up {record.tenant}"
        )


def _operations_of(observed: ObservedTenant, planned: PlannedAction) -> list[str]:
    """Returns the keys of `TenantRecord.last_tried` that the action sets."""
    if planned.action is Action.START:
        return [f"start {node}" for node in observed.healing.start]
    # A removal sets its key itself, once it has begun.
    if planned.action is Action.REPLACE and not _node_to_remove(observed, planned):
        return [f"replace {observed.healing.replace}"]
    return ["backup"] if planned.action is Action.BACKUP else []
