"""Connects Git, the sites, the clusters, the queue and the workers.

An event only queues a tenant's name, and a worker then reads everything anew. So an event that is repeated,
late or lost does no harm.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tenantry.automation.controller.follower import Follower
from tenantry.automation.controller.health import HealthMonitor
from tenantry.automation.controller.leases import POLL, SCALING, lease_for, new_identity
from tenantry.automation.controller.logs import EventLog, RunLog
from tenantry.automation.controller.queue import Priority, Queue
from tenantry.automation.controller.scheduling import PeriodicTask, Scheduler
from tenantry.automation.controller.site_watch import CHECKS_AT_ONCE, RENEWALS, SiteWatch
from tenantry.automation.engine.cancellation import FINISH_AND_RECORD_SECONDS, RECORD_SECONDS, Cancellation
from tenantry.automation.engine.events import Recorder
from tenantry.automation.pull_requests.commit_status import CommitReporter, status_to_post
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.decision import Request
from tenantry.automation.reconcile.reconciler import LeaseTerm, Reconciler, Result
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.automation.reconcile.scaling import Scaler
from tenantry.clients.forges import forge_of
from tenantry.clients.kubernetes.watching.watcher import Watcher
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.runner import Intervals
from tenantry.fleet.schema.values import is_name

_SUPERVISION_SECONDS = 0.2
# However many webhooks arrive, Git is asked no more often.
_POLL_COOLDOWN_SECONDS = 1
_STALLED_SECONDS = 60
_HEALTH_RETRY_SECONDS = 1
# The autoscaler removes a batch of nodes with one call for each, within about a second.
_BATCH_SECONDS = 2


@dataclass(frozen=True)
class _Job:
    """A tenant that a worker is reconciling."""

    cancellation: Cancellation
    lease_term: LeaseTerm
    intent: object


class Controller:
    def __init__(
        self, follower: Follower, workers: int, log: EventLog, scheduler: Scheduler, watcher: Watcher
    ) -> None:
        self.follower, self.log, self.queue = follower, log, Queue(workers)
        self.identity = new_identity()
        self.watches: dict[str, SiteWatch] = {}
        self.health = HealthMonitor(follower, watcher, log, self._holds)
        self.jobs: dict[str, _Job] = {}
        # Both are keyed by site, action and outcome.
        self.run_counts: Counter[tuple[str, str, str]] = Counter()
        self.run_seconds: Counter[tuple[str, str, str]] = Counter()
        self._scheduler, self._workers, self._clock = scheduler, workers, follower.clock
        self._supervised_at = self._clock.monotonic()
        self._poll_requested = threading.Event()
        self._is_stopping = False
        self._retry_times: dict[str, float] = {}
        self._batch_ends: dict[str, float] = {}
        # The tenants that had changes waiting and an open window, in the minute in which it last looked.
        self._in_window: set[str] = set()
        self._minute = 0.0

    def start(self) -> None:
        self._watch_new_sites()
        self._scheduler.start_workers(self._workers, self._work_on_next)
        self._repeat(
            PeriodicTask("supervisor", self._supervise, lambda: _SUPERVISION_SECONDS, outlasts_runs=True)
        )
        self._repeat(
            PeriodicTask(
                "health",
                partial(self.health.publish_changes, self._look_closer),
                lambda: _HEALTH_RETRY_SECONDS,
                self.health.has_news,
                outlasts_runs=True,
            )
        )
        self._repeat(
            PeriodicTask(
                "poll", self._poll, lambda: self._intervals.git, self._poll_requested, _POLL_COOLDOWN_SECONDS
            )
        )

    def stop(self) -> None:
        """Stops the runs. The Leases are kept until every run has ended, and then handed over at once."""
        self.log.info("stopping, once Pulumi has recorded the steps that are under way", event="stopping")
        self._is_stopping = True
        self.queue.close()
        self._scheduler.drain()
        for watch in self.watches.values():
            watch.release()
        self.health.stop()

    @property
    def assessor(self) -> Assessor:
        return self.follower.assessor

    @property
    def is_stalled(self) -> bool:
        return self._clock.monotonic() - self._supervised_at > _STALLED_SECONDS

    def on_push(self) -> None:
        self._poll_requested.set()

    def tell_other_replicas_of_a_push(self) -> None:
        for watch in list(self.watches.values()):
            if not watch.is_held:
                watch.lease.leave_request(POLL)

    def on_request(self, name: str) -> None:
        """Queues a tenant that someone asked for, or passes the request to the holder of its site."""
        self._poll_requested.set()
        if (watch := self._watch_of(name)) and not watch.is_held:
            watch.lease.leave_request(name)
        else:
            self.queue.add(name, Priority.REQUEST)

    def on_scaling(self, name: str, *, is_removal: bool = False) -> None:
        """Does the same for a new order in its node record. Unlike a request, that lets it pass no wave.

        A removal waits for a moment, so that one run takes all the nodes of a batch.
        """
        if (watch := self._watch_of(name)) and not watch.is_held:
            watch.lease.leave_request(f"{SCALING}{name}")
        elif is_removal:
            self._batch_ends.setdefault(name, self._clock.monotonic() + _BATCH_SECONDS)
        else:
            self._queue_scaling(name)

    def _queue_scaling(self, name: str) -> None:
        scaling = self.assessor.record_of(name).scaling
        self.queue.add(name, Priority.BACKGROUND if scaling and scaling.failures else Priority.COMMIT)

    @property
    def _intervals(self) -> Intervals:
        return self.assessor.desired.settings.intervals

    def _holds(self, site: str) -> bool:
        return site in self.watches and self.watches[site].is_held

    def _look_closer(self, site: str, name: str) -> None:
        self.watches[site].look_closer(name)

    def _poll(self) -> None:
        """Fetches the fleet, and queues each tenant that a new version changes."""
        before, idle = self.assessor, [each for each in self.watches.values() if not each.lease_term]
        previous_error = self.follower.load_error
        self.follower.poll()
        self._watch_new_sites()
        if (after := self.assessor) is not before:
            for name in sorted({*before.names(), *after.names()}):
                if before.decision_inputs_of(name) != after.decision_inputs_of(name):
                    self.queue.add(name, Priority.COMMIT)
        for watch in self.watches.values():
            if watch.lease_term and (watch in idle or previous_error != self.follower.load_error):
                watch.sweep_requested.set()

    def _supervise(self) -> None:
        """Cancels the runs that must not go on, and queues the retries, removals and windows that are due.

        It makes no request, since a run that is cancelled late may overlap with the next holder's.
        """
        self._supervised_at, desired = self._clock.monotonic(), self.assessor.desired
        for name, job in list(self.jobs.items()):
            if not job.lease_term.lasts():
                job.cancellation.cancel("this replica lost the site", self._intervals.lease / RENEWALS)
            elif self._is_stopping:
                # Its pod has no time to finish a node, and the next holder of the Lease does that.
                job.cancellation.cancel("the controller is stopping", RECORD_SECONDS)
            elif job.intent != desired.intent_for(name):
                job.cancellation.cancel("a newer commit changes this tenant", FINISH_AND_RECORD_SECONDS)
        for name, moment in list(self._retry_times.items()):
            if moment <= self._clock.time():
                del self._retry_times[name]
                self.queue.add(name, Priority.BACKGROUND)
        for name, moment in list(self._batch_ends.items()):
            if moment <= self._clock.monotonic():
                del self._batch_ends[name]
                self._queue_scaling(name)
        if (minute := self._clock.time() // 60) != self._minute:
            self._minute = minute
            self._queue_opened_windows()

    def _queue_opened_windows(self) -> None:
        assessor, records = self.assessor, self.follower.stores.records.cached
        before = self._in_window
        self._in_window = {name for name in records if records[name].deferred and assessor.may_disrupt(name)}
        for name in sorted(self._in_window - before):
            self.queue.add(name, Priority.COMMIT)

    def _watch_new_sites(self) -> None:
        records = self.follower.stores.records
        sites = {*self.assessor.desired.fleet.sites, *(each.site for each in records.cached.values())}
        for site in sorted(sites - {"", *self.watches}):
            lease = lease_for(site, records, self.identity, self._clock)
            executor = self._scheduler.executor(CHECKS_AT_ONCE)
            watch = SiteWatch(site, lease, self.follower, self.queue, self.log, executor, self.health)
            # It is replaced and never changed, so any thread may iterate over it.
            self.watches = {**self.watches, site: watch}
            self._repeat(
                PeriodicTask(
                    f"lease of {site}",
                    partial(self._renew, watch),
                    lambda: self._intervals.lease / RENEWALS,
                    outlasts_runs=True,
                )
            )
            self._repeat(
                PeriodicTask(
                    f"sweep of {site}", watch.sweep, lambda: self._intervals.sweep, watch.sweep_requested
                )
            )

    def _renew(self, watch: SiteWatch) -> None:
        others_held = sum(each.is_held for each in self.watches.values() if each is not watch)
        for name in watch.renew(others_held, self._poll_requested.set):
            if name == POLL:
                self._poll_requested.set()
            elif name.startswith(SCALING):
                self.on_scaling(name.removeprefix(SCALING))
            else:
                self.on_request(name)

    def _watch_of(self, name: str) -> SiteWatch | None:
        return self.watches.get(self.assessor.with_location(self.assessor.record_of(name)).site)

    def _work_on_next(self) -> bool:
        """Waits for a tenant in the queue and reconciles it. Returns False once the queue is closed."""
        with self.queue.take() as taken:
            if taken:
                self._log_errors("reconcile", partial(self._reconcile, *taken), tenant=taken[0])
            return taken is not None

    def _reconcile(self, name: str, priority: Priority) -> None:
        assessor, watch = self.assessor, self._watch_of(name)
        if not (watch and (lease_term := watch.lease_term)) or not is_name(name):
            return
        if self.follower.load_error:
            Scaler(assessor).record_obstacle(name, "fleet.yaml is broken")
            return
        desired, before, is_requested = (
            assessor.desired,
            assessor.record_of(name),
            priority is Priority.REQUEST,
        )
        job = self.jobs[name] = _Job(Cancellation(detaches=True), lease_term, desired.intent_for(name))
        try:
            recorder = Recorder(RunLog(self.log, name, desired.commit))
            max_age = 0 if is_requested else 2 * desired.settings.intervals.sweep
            with self.health.during_work(name, recorder) as merge:
                result = Reconciler(assessor, recorder, job.cancellation, lease_term, merge=merge).reconcile(
                    name,
                    Request(manual=is_requested, named=is_requested),
                    Freshness(self._clock.time() - max_age, thorough=is_requested),
                )
        finally:
            del self.jobs[name]
        attempt = result.record.scaling or result.record.attempt
        if attempt and attempt.retry_at and attempt.retry_at > self._clock.now():
            self._retry_times[name] = attempt.retry_at.timestamp()
        if result.run and assessor.orders_due(result.record):
            self.on_scaling(name)
        self._queue_next_wave(watch.site, name)
        self._report(assessor, before, result)

    def _queue_next_wave(self, site: str, after: str) -> None:
        assessor = self.assessor
        for name in sorted(assessor.wave(site).admitted - {after}):
            if assessor.record_of(name).state in ("Waiting", "Held"):
                self.queue.add(name, Priority.COMMIT)

    def _report(self, assessor: Assessor, before: TenantRecord, result: Result) -> None:
        """Reports a result in the metrics, in the log and on the commit."""
        record, run = result.record, result.run
        fields: dict[str, Any] = {"tenant": record.tenant, "site": record.site}
        if run:
            self.run_counts[record.site, run.action, run.outcome] += 1
            self.run_seconds[record.site, run.action, run.outcome] += round(run.seconds)
            message = f"{run.action} {run.outcome} in {run.seconds:.0f} s. {run.error or run.changes}".strip()
            level = logging.ERROR if run.outcome == "failed" else logging.INFO
            self.log.log(level, message, event="run-ended", outcome=run.outcome, commit=run.commit, **fields)
        if record.state != before.state:
            details = [] if run else [each.message for each in record.conditions.values() if each.message]
            message = " ".join([f"{record.state}.", *details]).strip()
            self.log.info(message, event="state", state=record.state, **fields)
        forge, commit = assessor.desired.settings.forge, assessor.desired.commit
        if forge and commit and (status := status_to_post(before, record, run)):
            CommitReporter(forge_of(forge), commit).post_outcome(record.tenant, *status)

    def _repeat(self, task: PeriodicTask) -> None:
        self._scheduler.repeat(replace(task, step=partial(self._log_errors, task.name, task.step)))

    def _log_errors(self, name: str, step: Callable[[], None], **fields: str) -> None:
        """Logs what a step raises, so that no thread ends. The next sweep comes upon the same work again."""
        try:
            step()
            self.log.track_error(name, "", **fields)
        except TenantryError as error:
            self.log.track_error(name, str(error), **fields)
        except Exception as error:
            self.log.track_error(name, f"Tenantry failed with {type(error).__name__}: {error}", **fields)
