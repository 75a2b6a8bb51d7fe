"""Keeps the condition Ready of each tenant current, whatever else goes on.

It needs no worker, no valid fleet.yaml and no site, and it writes nothing but that condition. A watch can
show that a cluster is healthy, which spares a sweep its requests. A worker asks the tenant's cluster itself,
and before it deletes a machine it asks the management cluster too.
"""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from tenantry.automation.controller.follower import Follower
from tenantry.automation.controller.logs import EventLog
from tenantry.automation.engine.events import Recorder
from tenantry.automation.reconcile.observed import Health
from tenantry.automation.reconcile.record import Applied, TenantRecord
from tenantry.automation.reconcile.record_store import Merge, keeping_health
from tenantry.clients.allowance import Allowance
from tenantry.clients.kubernetes.client import kubeconfig_of
from tenantry.clients.kubernetes.watching.management import ManagementWatch
from tenantry.clients.kubernetes.watching.tenants import ClusterWatch, Target
from tenantry.clients.kubernetes.watching.watcher import Watcher
from tenantry.fleet.errors import InputError
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.health.sightings import apart_from_resizing, problems_seen

# Octavia closes a connection that has been idle for 50 s.
_LONGEST_PROBE_SECONDS = 45
# A tenant can make its Nodes flap at will, and each change is a write to the records.
_WRITES_AT_ONCE, _WRITES_PER_SECOND = 10, 0.1


@dataclass(slots=True)
class _Watched:
    site: str
    applied: Applied
    watch: ClusterWatch
    writes: Allowance
    obstacle: str = ""


class HealthMonitor:
    def __init__(
        self, follower: Follower, watcher: Watcher, log: EventLog, is_held: Callable[[str], bool]
    ) -> None:
        self._follower, self._watcher, self._log, self._is_held = follower, watcher, log, is_held
        self._clock, self._records = follower.clock, follower.stores.records
        # Set while there is something for `publish_changes` to do.
        self.has_news = threading.Event()
        self._watched: dict[str, _Watched] = {}
        self._management: ManagementWatch | None = None
        self._management_settings: object = None
        self._changed_tenants: set[str] = set()
        self._changed_namespaces: set[str] = set()
        # How often each tenant's health has been recorded from here.
        self._revisions: Counter[str] = Counter()
        # With each, whether a workload in the tenant's cluster was at fault before it began.
        self._runs: dict[str, tuple[Recorder, bool]] = {}
        self._lock = threading.RLock()
        follower.stores.observations.watched_problems = self._in_management

    def follow(self, record: TenantRecord) -> None:
        """Watches the cluster as the record has it. After a run, with its new nodes or CA, it starts anew."""
        name, applied = record.tenant, record.applied
        if (watched := self._watched.get(name)) and watched.applied is applied:
            return
        kubeconfig = self._follower.assessor.kubeconfig(record)
        with self._lock:
            if self._records.cached.get(name, record).applied != applied:
                return  # whoever wrote the newer record follows that
            if applied and (watched := self._watched.get(name)) and watched.applied == applied:
                watched.applied = applied
                return
            self._forget([name])
            if applied and kubeconfig and self._is_held(record.site):
                inside = [each for each in applied.controllers if each.cluster == "tenant"]
                target = Target(
                    partial(self._kubeconfig_of, name), applied.nodes, inside, self._probe_seconds
                )
                watch = self._watcher.watch(target, partial(self._on_change, name))
                writes = Allowance(_WRITES_AT_ONCE, _WRITES_PER_SECOND, self._clock.monotonic())
                self._watched[name] = _Watched(record.site, applied, watch, writes)

    def follow_management(self) -> None:
        """Watches the management cluster with the fleet's current kubeconfig."""
        reference, kubeconfig = self._follower.assessor.desired.fleet.file.management, None
        with suppress(InputError):  # the sweep's own check says so
            kubeconfig = kubeconfig_of(reference) if reference else None
        with self._lock:
            if (settings := (kubeconfig, self._probe_seconds)) == self._management_settings:
                return
            self._forget_management()
            self._management_settings = settings
            if kubeconfig:
                self._management = self._watcher.watch_management(
                    kubeconfig, self._probe_seconds, self._on_management_change
                )

    def keep_only(self, site: str, names: Collection[str]) -> None:
        """Stops watching the site's other tenants."""
        with self._lock:
            self._forget(
                [name for name, each in self._watched.items() if each.site == site and name not in names]
            )

    def leave(self, site: str) -> None:
        """Stops watching for a site that this replica has lost."""
        with self._lock:
            self.keep_only(site, ())
            if not self._watched:
                self._forget_management()

    def stop(self) -> None:
        with self._lock:
            self._forget(list(self._watched))
            self._forget_management()

    def watched_tenants(self) -> Counter[str]:
        """Counts, by site, the tenants whose clusters answer a watch."""
        sightings = ((each.site, each.watch.sighting) for each in list(self._watched.values()))
        return Counter(site for site, sighting in sightings if sighting and sighting.answers)

    def wait_for_first_sight(self, name: str) -> None:
        """Gives new watches a moment, so that a cluster is not both listed and polled at each start."""
        if watched := self._watched.get(name):
            watched.watch.wait_until_tried()
            for each in watched.applied.controllers:
                if each.cluster == "management" and (management := self._management):
                    management.wait_until_tried(each)

    def confirms_ready(self, record: TenantRecord) -> bool:
        """Says whether the record shows the tenant as ready, and its watches show the same right now."""
        watched = self._watched.get(record.tenant)
        is_current = watched is not None and watched.applied is record.applied
        return bool(
            watched and is_current and record.is_ready and self._problems_of(record.tenant, watched) == []
        )

    def check_and_record(self, record: TenantRecord, check: Callable[[], Health | None]) -> Health | None:
        """Returns the outcome of a check, and records it unless a watch has had later news."""
        revision, health = self._revisions[record.tenant], check()
        if record.applied:
            problems = self._unintended(record.tenant, record.applied, health.problems) if health else None
            self._record(record.tenant, record.applied, problems, revision)
        return health

    @contextmanager
    def during_work(self, name: str, recorder: Recorder) -> Iterator[Merge]:
        """Yields what keeps a worker from writing back the health that it began with.

        Meanwhile, the nodes that its run adds or removes do not count.
        """
        revision = self._revisions[name]

        def merge(own: TenantRecord, stored: TenantRecord) -> TenantRecord:
            return own if self._revisions[name] == revision else keeping_health(own, stored)

        self._runs[name] = recorder, _blames_a_tenants_workload(self._follower.assessor.record_of(name))
        try:
            yield merge
        finally:
            del self._runs[name]
            self.follow(self._follower.assessor.record_of(name))
            if recorder.plan:
                self._on_change(name)

    def publish_changes(self, look_closer: Callable[[str, str], None]) -> None:
        """Records what the watches have seen. `look_closer` gets the site and name of each that changed."""
        management = self._management
        self._log.track_error("watch", management.obstacle if management else "")
        failure = None
        for name, watched in self._take_changed():
            self._log_obstacle(name, watched)
            if (problems := self._problems_of(name, watched)) is None:
                continue
            if not watched.writes.spend(1, self._clock.monotonic()):
                self._retry(name)
                continue
            if not problems and _blames_a_tenants_workload(self._follower.assessor.record_of(name)):
                # A pod that keeps crashing is available for a moment at each start. Only a check sees that.
                look_closer(watched.site, name)
                continue
            try:
                has_changed = self._record(name, watched.applied, problems)
            except Exception as error:  # one record that cannot be written must not hold up the others
                failure = error
                self._retry(name)
                continue
            # A check of a cluster that does not answer would only wait.
            if has_changed and (sighting := watched.watch.sighting) and sighting.answers:
                look_closer(watched.site, name)
        if failure:
            raise failure

    @property
    def _probe_seconds(self) -> float:
        return min(self._follower.assessor.desired.settings.intervals.sweep, _LONGEST_PROBE_SECONDS)

    def _kubeconfig_of(self, name: str) -> str:
        assessor = self._follower.assessor
        return assessor.kubeconfig_at_hand(assessor.record_of(name)) or ""

    def _in_management(self, workload: Workload) -> Sequence[str] | None:
        return management.problems_of(workload) if (management := self._management) else None

    def _problems_of(self, name: str, watched: _Watched) -> list[str] | None:
        if (sighting := watched.watch.sighting) and sighting.problems:
            sighting = replace(sighting, problems=self._unintended(name, watched.applied, sighting.problems))
        return problems_seen(sighting, watched.applied.controllers, self._in_management)

    def _unintended(self, name: str, applied: Applied, problems: Sequence[str]) -> tuple[str, ...]:
        assessor, (recorder, was_at_fault) = self._follower.assessor, self._runs.get(name, (None, False))
        if recorder and recorder.plan:
            planned = [each.name for each in recorder.plan.cluster.machines]
            problems = apart_from_resizing(problems, applied.nodes, planned, excuses_pods=not was_at_fault)
        return tuple(assessor.apart_from_leaving(assessor.record_of(name), problems))

    def _on_change(self, name: str) -> None:
        self._retry(name)
        self.has_news.set()

    def _on_management_change(self, namespaces: Iterable[str]) -> None:
        with self._lock:
            self._changed_namespaces.update(namespaces)
        self.has_news.set()

    def _retry(self, name: str) -> None:
        with self._lock:
            self._changed_tenants.add(name)

    def _take_changed(self) -> list[tuple[str, _Watched]]:
        with self._lock:
            names, namespaces = self._changed_tenants, self._changed_namespaces
            self._changed_tenants, self._changed_namespaces = set(), set()
            for name, watched in self._watched.items() if namespaces else ():
                outside = (each for each in watched.applied.controllers if each.cluster == "management")
                if any(each.namespace in namespaces for each in outside):
                    names.add(name)
            return [(name, self._watched[name]) for name in sorted(names) if name in self._watched]

    def _log_obstacle(self, name: str, watched: _Watched) -> None:
        if (obstacle := watched.watch.obstacle) != watched.obstacle:
            watched.obstacle = obstacle
            message = (
                obstacle and f"Its cluster is checked at each sweep and not watched, because {obstacle}."
            )
            self._log.track_error("watch", message, tenant=name, site=watched.site)

    def _record(
        self, name: str, applied: Applied, problems: Sequence[str] | None, revision: int | None = None
    ) -> bool:
        """Writes the condition, and returns whether that changed it. `revision` is as of the observation."""
        assessor = self._follower.assessor

        def change(record: TenantRecord) -> TenantRecord:
            if record.applied != applied or not self._is_held(record.site):
                return record
            return assessor.with_ready(record, problems, self._clock.now())

        with self._records.lock:
            if revision not in (None, self._revisions[name]):
                return False
            before, after = self._records.update(name, change)
            if revision is None or after != before:
                self._revisions[name] += 1
        if after.state != before.state or after.status_of("Ready") != before.status_of("Ready"):
            message = f"{after.state}. {after.conditions['Ready'].message}".strip()
            ready = after.status_of("Ready")
            self._log.info(
                message, event="state", state=after.state, ready=ready, tenant=name, site=after.site
            )
        return after != before

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            if watched := self._watched.pop(name, None):
                watched.watch.stop()

    def _forget_management(self) -> None:
        if self._management:
            self._management.stop()
        self._management = self._management_settings = None


def _blames_a_tenants_workload(record: TenantRecord) -> bool:
    ready = record.conditions.get("Ready")
    return ready is not None and " in the tenant cluster " in ready.message
