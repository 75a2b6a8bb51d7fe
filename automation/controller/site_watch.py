"""Holds one site's Lease, and sweeps the site for tenants that need reconciling."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from contextlib import suppress
from functools import partial

from tenantry.automation.controller.follower import Follower
from tenantry.automation.controller.health import HealthMonitor
from tenantry.automation.controller.leases import Lease
from tenantry.automation.controller.logs import EventLog
from tenantry.automation.controller.queue import Priority, Queue
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.decision import PlannedAction, Request, decide, is_forgotten
from tenantry.automation.reconcile.observed import Health
from tenantry.automation.reconcile.reconciler import LeaseTerm
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.values import is_name
from tenantry.sites import credentials

# A Lease is renewed six times in its duration. Its holder gives up after half of it without a renewal, and
# has killed its runs after two thirds.
RENEWALS = 6
CHECKS_AT_ONCE = 16
_HEALTHY: Health | None = Health([], unready=[])


class SiteWatch:
    def __init__(
        self,
        site: str,
        lease: Lease,
        follower: Follower,
        queue: Queue,
        log: EventLog,
        executor: Executor,
        health: HealthMonitor,
    ) -> None:
        self.site, self.lease = site, lease
        self.sweep_requested = threading.Event()
        # When the site last answered.
        self.last_read_at = 0.0
        self.sweeps, self.sweep_seconds = 0, 0.0
        self._follower, self._queue, self._log, self._executor = follower, queue, log, executor
        self._clock, self._health = follower.clock, health
        # The first is a time of day, and the second is on the monotonic clock.
        self._held_since: float | None = None
        self._held_until = 0.0
        self._checks: dict[str, Future[None]] = {}
        self._closer_looks: set[str] = set()

    @property
    def is_held(self) -> bool:
        return self._clock.monotonic() < self._held_until

    @property
    def lease_term(self) -> LeaseTerm | None:
        """Returns None until Git has been asked again, since the last holder may have had a newer commit."""
        since = self._held_since
        if since is None or not self.is_held or self._follower.fetched_at < since:
            return None
        return LeaseTerm(since, lambda: self.is_held and self._held_since == since)

    def renew(self, others_held: int, on_acquired: Callable[[], None]) -> list[str]:
        """Takes or renews the Lease, and returns the requests that other replicas have passed on."""
        seconds, started = self._follower.assessor.desired.settings.intervals.lease, self._clock.monotonic()
        if self._held_since is not None and not self.is_held:
            self._held_since = None
            self._health.leave(self.site)
        try:
            requests = self.lease.acquire_or_renew(seconds, takeover_delay=others_held * seconds / RENEWALS)
        except TenantryError as error:
            self._log.track_error("lease", str(error), site=self.site)
            return []
        self._log.track_error("lease", "", site=self.site)
        if requests is None:
            return []
        is_new = not self.is_held
        if is_new:
            self._held_since = self._clock.time()
        self._held_until = started + seconds / 2
        if is_new:
            self._log.info("this replica works on the site now", event="lease-taken", site=self.site)
            on_acquired()
            # Health does not wait for Git.
            self.sweep_requested.set()
        return requests

    def release(self) -> None:
        self._held_until = 0
        with suppress(TenantryError):  # then it lapses
            self.lease.release()

    def sweep(self) -> None:
        """Reads the site, which every replica needs for its page. Only the holder checks the tenants."""
        assessor = self._follower.assessor
        fleet, interval = assessor.desired.fleet, assessor.desired.settings.intervals.sweep
        freshness = Freshness(self._clock.time(), slack=0.9 * interval)
        # The sites share one reading of the records, but a new holder needs the last holder's writes.
        moment = max(freshness.since - freshness.slack, self._held_since or 0)
        assessor.stores.records.load_unless_since(moment, freshness.since)
        if self.is_held:
            self._start_watches(assessor)
        if self.site in fleet.sites and credentials.are_per_tenant(fleet.sites[self.site]):
            self._sweep_by_tenant(assessor, freshness)
            return
        observations = assessor.stores.observations
        if observations.inventory(fleet, self.site, freshness.since):
            self.last_read_at = freshness.since
        self._log.track_error("inventory", observations.inventories[self.site].error, site=self.site)
        if not self.is_held:
            return
        doubtful = [
            name for name in self._names(assessor) if not self._check_ready(assessor, freshness, name)
        ]
        self._check_tenants(assessor, freshness, doubtful, self._watch_and_check_tenant)

    def look_closer(self, name: str) -> None:
        """Checks one tenant whose health has just changed, for the causes that a watch does not show."""
        assessor = self._follower.assessor
        freshness = Freshness(self._clock.time() - 2 * assessor.desired.settings.intervals.sweep)

        def check() -> None:
            try:
                self._check_tenant(assessor, freshness, name, plans=False)
                self._log.track_error("health", "", tenant=name)
            except Exception as error:
                self._log.track_error("health", str(error), tenant=name)
            finally:
                self._closer_looks.discard(name)

        if name not in self._closer_looks:
            self._closer_looks.add(name)
            self._executor.submit(check)

    def _start_watches(self, assessor: Assessor) -> None:
        """Starts them before anything waits for the site or a cluster, unless that takes the state."""
        self._health.follow_management()
        for record in assessor.stores.records.cached.values():
            if record.site == self.site and record.applied and assessor.holds_kubeconfig(record.applied):
                self._health.follow(record)

    def _sweep_by_tenant(self, assessor: Assessor, freshness: Freshness) -> None:
        """Reads the site once for each tenant. It has answered if it did for any, or if there is none."""
        observations, names = assessor.stores.observations, self._names(assessor)
        observations.forget_all_but(self.site, names)
        self._check_tenants(assessor, freshness, names, self._read_and_check_tenant)
        reads = observations.tenants_reads(self.site)
        answered = [each.started for each in reads.values() if each.value]
        self.last_read_at = max([self.last_read_at, *answered]) if reads else freshness.since
        unread = ", ".join(name for name, each in reads.items() if each.error)
        self._log.track_error("inventory", unread and f"It cannot be read for {unread}.", site=self.site)

    def _read_and_check_tenant(self, assessor: Assessor, freshness: Freshness, name: str) -> None:
        record = assessor.with_location(assessor.record_of(name))
        assessor.stores.observations.inventory_of(assessor.desired.fleet, self.site, record, freshness.since)
        if self.is_held:
            self._watch_and_check_tenant(assessor, freshness, name)

    def _names(self, assessor: Assessor) -> list[str]:
        """Returns the site's tenants, and stops watching any other."""
        names = assessor.names_on(self.site)
        self._health.keep_only(self.site, {*names})
        return list(filter(is_name, names))

    def _check_tenants(
        self,
        assessor: Assessor,
        freshness: Freshness,
        names: list[str],
        check_one: Callable[[Assessor, Freshness, str], None],
    ) -> None:
        self._checks = {name: check for name, check in self._checks.items() if not check.done()}
        started = {
            name: self._executor.submit(check_one, assessor, freshness, name)
            for name in names
            if name not in self._checks
        }
        self._checks |= started
        # A cluster that is slow to answer is left behind, and holds up no later sweep.
        done, late = wait(started.values(), assessor.desired.settings.intervals.sweep)
        for check in done:
            check.result()
        if not late:
            self.sweeps += 1
            self.sweep_seconds += self._clock.time() - freshness.since

    def _check_ready(self, assessor: Assessor, freshness: Freshness, name: str) -> bool:
        """Checks a tenant that its watches show as ready, which takes no request and so no thread."""
        self._health.wait_for_first_sight(name)
        if self._health.confirms_ready(assessor.record_of(name)):
            with suppress(Exception):  # it is then checked by itself, where its error stops no other's check
                self._check_tenant(assessor, freshness, name, is_ready=True)
                return True
        return False

    def _watch_and_check_tenant(self, assessor: Assessor, freshness: Freshness, name: str) -> None:
        self._health.follow(assessor.record_of(name))
        self._health.wait_for_first_sight(name)
        is_ready = self._health.confirms_ready(assessor.record_of(name))
        self._check_tenant(assessor, freshness, name, is_ready=is_ready)

    def _check_tenant(
        self,
        assessor: Assessor,
        freshness: Freshness,
        name: str,
        *,
        is_ready: bool = False,
        plans: bool = True,
    ) -> None:
        """Records the tenant's health, unless it `is_ready`. Queues it if there is more to do."""
        if not self.is_held:
            return
        health = _HEALTHY
        if not is_ready:
            record = assessor.record_of(name)
            health = self._health.check_and_record(record, partial(assessor.health, record, freshness.since))
        if self._queue.is_taken(name) or not self.lease_term:
            return
        observed = assessor.observe(record := assessor.record_of(name), freshness, lambda: health)
        decision = decide(observed, Request())
        if isinstance(decision, PlannedAction):
            if plans:
                has_failed = any(each and each.failures for each in (record.attempt, record.scaling))
                self._queue.add(name, _priority_of(decision, has_failed=has_failed))
        elif is_forgotten(observed, decision) or assessor.with_conditions(observed, decision) != record:
            self._queue.add(name, Priority.STATUS)


def _priority_of(planned: PlannedAction, *, has_failed: bool) -> Priority:
    if planned.is_routine:
        return Priority.ROUTINE
    return Priority.BACKGROUND if has_failed or planned.is_maintenance else Priority.COMMIT
