"""One site: holds its Lease, and sweeps it for tenants that need a look."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from tenantry.automation.controller.follower import Follower
from tenantry.automation.controller.leases import Lease
from tenantry.automation.controller.logs import EventLog
from tenantry.automation.controller.queue import Priority, Queue
from tenantry.automation.reconcile.assessor import Assessor, Freshness
from tenantry.automation.reconcile.decision import Request, Work, decide
from tenantry.automation.reconcile.reconciler import LeaseTerm, is_forgotten
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.values import is_name

# A Lease is renewed six times in its duration. Its holder gives up after half of it without a renewal, and
# has killed its runs after two thirds.
RENEWALS = 6
_LOOKS_AT_ONCE = 16


class SiteWatch:
    def __init__(self, site: str, lease: Lease, follower: Follower, queue: Queue, log: EventLog) -> None:
        self.site, self.lease = site, lease
        self._follower, self._queue, self._log = follower, queue, log
        self._since: float | None = None
        self._good_until = 0.0
        self.wanted_now = threading.Event()
        self.swept = 0.0
        self.sweeps, self.sweep_seconds = 0, 0.0
        self._pool = ThreadPoolExecutor(_LOOKS_AT_ONCE)
        self._looks: dict[str, Future[None]] = {}

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._good_until

    @property
    def lease_term(self) -> LeaseTerm | None:
        """None until Git has been asked again: the last holder may have applied a newer commit."""
        since = self._since
        if since is None or not self.is_held or self._follower.confirmed < since:
            return None
        return LeaseTerm(since, lambda: self.is_held and self._since == since)

    def renew(self, others_held: int, on_taking: Callable[[], None]) -> list[str]:
        """Returns what other replicas were asked for."""
        seconds, begun = self._follower.assessor.desired.settings.intervals.lease, time.monotonic()
        try:
            asked = self.lease.keep(seconds, patience=others_held * seconds / RENEWALS)
        except TenantryError as error:
            self._log.track_error("lease", str(error), site=self.site)
            return []
        self._log.track_error("lease", "", site=self.site)
        if asked is None:
            return []
        is_new = not self.is_held
        if is_new:
            self._since = time.time()
        self._good_until = begun + seconds / 2
        if is_new:
            self._log.info("this replica works on the site now", event="lease-taken", site=self.site)
            on_taking()
        return asked

    def release(self) -> None:
        self._good_until = 0
        with suppress(TenantryError):  # then it lapses
            self.lease.release()

    def sweep(self) -> None:
        """Every replica reads the site, for its page. Only the holder looks at the tenants."""
        assessor, freshness = self._follower.assessor, Freshness(time.time())
        memory = assessor.memory
        memory.records.load()
        if memory.observations.inventory(assessor.desired.fleet, self.site, freshness.since):
            self.swept = freshness.since
        self._log.track_error("inventory", memory.observations.inventories[self.site].error, site=self.site)
        if self.lease_term:
            names = [
                name for name in assessor.names() if assessor.located(assessor.known(name)).site == self.site
            ]
            self._looks = {name: look for name, look in self._looks.items() if not look.done()}
            new = [name for name in names if name not in self._looks and is_name(name)]
            self._looks |= {name: self._pool.submit(self._look_at, assessor, freshness, name) for name in new}
            # A cluster that is slow to answer is left behind, and holds up no later sweep.
            done, late = wait([self._looks[name] for name in new], assessor.desired.settings.intervals.sweep)
            for look in done:
                look.result()
            if not late:
                self.sweeps += 1
                self.sweep_seconds += time.time() - freshness.since

    def _look_at(self, assessor: Assessor, freshness: Freshness, name: str) -> None:
        if not self.is_held or self._queue.is_taken(name):
            return
        seen = assessor.situation(record := assessor.known(name), freshness)
        decision = decide(seen, Request())
        if isinstance(decision, Work):
            self._queue.add(
                name, _priority_of(decision, has_failed=bool(record.attempt and record.attempt.failures))
            )
        elif is_forgotten(seen, decision) or assessor.at_rest(seen, decision) != record:
            self._queue.add(name, Priority.NEWS)


def _priority_of(work: Work, *, has_failed: bool) -> Priority:
    return (
        Priority.ROUTINE
        if work.is_routine
        else Priority.EVENT
        if has_failed or work.is_upkeep
        else Priority.COMMIT
    )
