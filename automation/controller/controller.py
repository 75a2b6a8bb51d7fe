"""The controller's threads. An event only queues a name, and a worker then reads everything anew."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tenantry.automation.controller.follower import Follower
from tenantry.automation.controller.leases import POLL, lease_for, new_identity
from tenantry.automation.controller.logs import EventLog, RunLog
from tenantry.automation.controller.queue import Priority, Queue
from tenantry.automation.controller.site_watch import RENEWALS, SiteWatch
from tenantry.automation.engine.cancellation import Cancellation
from tenantry.automation.engine.events import Recorder
from tenantry.automation.pull_requests.commit_status import CommitReporter, status_to_post
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.decision import Request
from tenantry.automation.reconcile.reconciler import LeaseTerm, Reconciler, Result
from tenantry.automation.reconcile.record import TenantRecord, now
from tenantry.clients import waiting
from tenantry.clients.forges import forge_of
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.values import is_name

_TICK_SECONDS = 0.2
# However many webhooks arrive, Git is asked no more often.
_BETWEEN_POLLS = 1
# For the steps that are under way, such as an import.
_GRACE_SECONDS = 90


@dataclass(frozen=True)
class _Job:
    cancellation: Cancellation
    lease_term: LeaseTerm
    intent: object


class Controller:
    def __init__(self, follower: Follower, workers: int, log: EventLog) -> None:
        self.follower, self.log, self.queue = follower, log, Queue(workers)
        self.identity = new_identity()
        self.watches: dict[str, SiteWatch] = {}
        self.jobs: dict[str, _Job] = {}
        # By site, action and outcome.
        self.run_counts: Counter[tuple[str, str, str]] = Counter()
        self.run_seconds: Counter[tuple[str, str, str]] = Counter()
        self.ticked = time.monotonic()
        self._poll_wanted, self._stopping, self._drained = (threading.Event() for _ in range(3))
        self._retries: dict[str, float] = {}
        self._workers = [threading.Thread(target=self._work) for _ in range(workers)]
        self._keepers: list[threading.Thread] = []

    def start(self) -> None:
        self._watch_new_sites()
        for worker in self._workers:
            worker.start()
        self._repeat("supervisor", self._supervise, lambda: _TICK_SECONDS, until=self._drained)
        self._repeat(
            "poll", self._poll, lambda: self.assessor.desired.settings.intervals.git, self._poll_wanted
        )

    def stop(self) -> None:
        """The Leases are kept until every run has ended, and then handed over at once."""
        self.log.info("stopping, once Pulumi has recorded the steps that are under way", event="stopping")
        self._stopping.set()
        self.queue.close()
        waiting.cancelled.set()
        for worker in self._workers:
            worker.join()
        self._drained.set()
        for keeper in self._keepers:
            keeper.join()
        for watch in self.watches.values():
            watch.release()

    @property
    def assessor(self) -> Assessor:
        return self.follower.assessor

    def on_push(self) -> None:
        self._poll_wanted.set()

    def tell_other_replicas_of_a_push(self) -> None:
        for watch in list(self.watches.values()):
            if not watch.is_held:
                watch.lease.ask(POLL)

    def on_request(self, name: str) -> None:
        self._poll_wanted.set()
        if (watch := self._watch_of(name)) and not watch.is_held:
            watch.lease.ask(name)
        else:
            self.queue.add(name, Priority.REQUEST)

    def _poll(self) -> None:
        before, idle = self.assessor, [each for each in self.watches.values() if not each.lease_term]
        was_broken = self.follower.load_error
        self.follower.poll()
        self._watch_new_sites()
        if (after := self.assessor) is not before:
            for name in sorted({*before.names(), *after.names()}):
                if before.news_of(name) != after.news_of(name):
                    self.queue.add(name, Priority.COMMIT)
        for watch in self.watches.values():
            if watch.lease_term and (watch in idle or was_broken != self.follower.load_error):
                watch.wanted_now.set()
        self._stopping.wait(_BETWEEN_POLLS)

    def _supervise(self) -> None:
        self.ticked, desired = time.monotonic(), self.assessor.desired
        for name, job in list(self.jobs.items()):
            if not job.lease_term.lasts():
                job.cancellation.cancel(
                    "this replica lost the site", desired.settings.intervals.lease / RENEWALS
                )
            elif self._stopping.is_set():
                job.cancellation.cancel("the controller is stopping", _GRACE_SECONDS)
            elif job.intent != desired.intent_for(name):
                job.cancellation.cancel("a newer commit changes this tenant", _GRACE_SECONDS)
        for name, moment in list(self._retries.items()):
            if moment <= time.time():
                del self._retries[name]
                self.queue.add(name, Priority.EVENT)

    def _watch_new_sites(self) -> None:
        records = self.follower.memory.records
        for site in sorted(
            {*self.assessor.desired.fleet.sites, *(each.site for each in records.known.values())}
            - {"", *self.watches}
        ):
            watch = SiteWatch(
                site, lease_for(site, records, self.identity), self.follower, self.queue, self.log
            )
            self.watches = {**self.watches, site: watch}
            renewal = partial(self._renew, watch)
            self._keepers.append(
                self._repeat(
                    f"lease of {site}",
                    renewal,
                    lambda: self.assessor.desired.settings.intervals.lease / RENEWALS,
                    until=self._drained,
                )
            )
            self._repeat(
                f"sweep of {site}",
                watch.sweep,
                lambda: self.assessor.desired.settings.intervals.sweep,
                watch.wanted_now,
            )

    def _renew(self, watch: SiteWatch) -> None:
        others = sum(each.is_held for each in self.watches.values() if each is not watch)
        for name in watch.renew(others, self._poll_wanted.set):
            self._poll_wanted.set() if name == POLL else self.on_request(name)

    def _watch_of(self, name: str) -> SiteWatch | None:
        return self.watches.get(self.assessor.located(self.assessor.known(name)).site)

    def _work(self) -> None:
        while True:
            with self.queue.take() as taken:
                if taken is None:
                    return
                self._guarded("reconcile", partial(self._reconcile, *taken), tenant=taken[0])

    def _reconcile(self, name: str, priority: Priority) -> None:
        assessor, watch = self.assessor, self._watch_of(name)
        if not (watch and (lease_term := watch.lease_term)) or self.follower.load_error or not is_name(name):
            return
        desired, before, is_asked = assessor.desired, assessor.known(name), priority is Priority.REQUEST
        job = self.jobs[name] = _Job(Cancellation(), lease_term, desired.intent_for(name))
        try:
            reconciler = Reconciler(
                assessor, Recorder(RunLog(self.log, name, desired.commit)), job.cancellation, lease_term
            )
            since = time.time() - (0 if is_asked else 2 * desired.settings.intervals.sweep)
            result = reconciler.reconcile(
                name, Request(manual=is_asked, named=is_asked), Freshness(since, is_asked)
            )
        finally:
            del self.jobs[name]
        attempt = result.record.attempt
        if attempt and attempt.retry_at and attempt.retry_at > now():
            self._retries[name] = attempt.retry_at.timestamp()
        self._next_wave(watch.site, name)
        self._report(assessor, before, result)

    def _next_wave(self, site: str, after: str) -> None:
        assessor = self.assessor
        for name in assessor.wave(site).admitted - {after}:
            if assessor.known(name).state in ("Waiting", "Held"):
                self.queue.add(name, Priority.COMMIT)

    def _report(self, assessor: Assessor, before: TenantRecord, result: Result) -> None:
        record, run = result.record, result.run
        about: dict[str, Any] = {"tenant": record.tenant, "site": record.site}
        if run:
            self.run_counts[record.site, run.action, run.outcome] += 1
            self.run_seconds[record.site, run.action, run.outcome] += round(run.seconds)
            message = f"{run.action} {run.outcome} in {run.seconds:.0f} s. {run.error or run.changes}".strip()
            level = logging.ERROR if run.outcome == "failed" else logging.INFO
            self.log.log(level, message, event="run-ended", outcome=run.outcome, commit=run.commit, **about)
        if record.state != before.state:
            details = " ".join(
                each.message for each in record.conditions.values() if each.message and not run
            )
            self.log.info(f"{record.state}. {details}".strip(), event="state", state=record.state, **about)
        if (
            (forge := assessor.desired.settings.forge)
            and assessor.desired.commit
            and (news := status_to_post(before, record, run))
        ):
            CommitReporter(forge_of(forge), assessor.desired.commit).post_outcome(record.tenant, *news)

    def _repeat(
        self,
        name: str,
        step: Callable[[], None],
        pause: Callable[[], float],
        wanted: threading.Event | None = None,
        until: threading.Event | None = None,
    ) -> threading.Thread:
        ended = until or self._stopping

        def loop() -> None:
            while not ended.is_set():
                if wanted:
                    wanted.clear()
                self._guarded(name, step)
                (wanted or ended).wait(pause())

        thread = threading.Thread(target=loop, name=name, daemon=True)
        thread.start()
        return thread

    def _guarded(self, name: str, step: Callable[[], None], **about: str) -> None:
        """No thread may end. What failed here is met again by the next sweep."""
        try:
            step()
            self.log.track_error(name, "", **about)
        except TenantryError as error:
            self.log.track_error(name, str(error), **about)
        except Exception as error:
            self.log.track_error(name, f"Tenantry failed with {type(error).__name__}: {error}", **about)
