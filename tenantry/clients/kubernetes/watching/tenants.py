"""Watches the clusters of thousands of tenants from one thread, with one connection to each.

Whatever ends a connection, the next begins with a list, so a 410 Gone, a restarted
server and a restored etcd are all one case. Each connection is also replaced from time to time, as a safety
net.
"""

import asyncio
import random
import resource
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from tenantry.clients.allowance import Allowance
from tenantry.clients.connections import connection_failure
from tenantry.clients.kubernetes.kubeconfig import current_context
from tenantry.clients.kubernetes.watching.connection import dial, is_our_fault
from tenantry.clients.kubernetes.watching.errors import (
    BusyError,
    InterruptedWatchError,
    RefusedError,
    UnwatchableError,
)
from tenantry.clients.kubernetes.watching.session import ANSWER_SECONDS, Session, allowance_for
from tenantry.clients.request_log import trace
from tenantry.fleet.health.readiness import ExpectedNode, Workload
from tenantry.fleet.health.sightings import Sighting

RENEWAL_SECONDS = 3600
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, UNWATCHABLE_PAUSE_SECONDS = 1, 30, 300
# A connection that has lasted this long was sound, so the pauses begin anew.
_SOUND_SECONDS = 60
_DIALS_PER_SECOND = 100
_LONGEST_START_SECONDS = 600
# For the runs, the sweeps and the page.
_RESERVED_FILES = 768


@dataclass(frozen=True, slots=True)
class Target:
    """What to watch."""

    # It is called for each connection, so that thousands of keys are not kept. It must not wait.
    kubeconfig: Callable[[], str]
    nodes: Sequence[ExpectedNode]
    # Those in the tenant's own cluster.
    workloads: Sequence[Workload]
    probe_seconds: float


class ClusterWatch:
    """Is the watch of one cluster. Any thread may use it."""

    def __init__(self, on_change: Callable[[], None], stop: Callable[["ClusterWatch"], None]) -> None:
        # Why the cluster cannot be watched, if that is so.
        self.obstacle = ""
        self._on_change, self._stop = on_change, stop
        # It is dropped once it is set, since it is the largest part of this.
        self._was_tried: threading.Event | None = threading.Event()
        self._sighting: Sighting | None = None
        self._valid_until = 0.0

    @property
    def sighting(self) -> Sighting | None:
        """Returns what is seen now, or None. It lapses by itself, should the watching thread fall behind."""
        return self._sighting if time.monotonic() < self._valid_until else None

    def wait_until_tried(self) -> None:
        """Waits for its first sighting or obstacle, which takes at most two connections."""
        if was_tried := self._was_tried:
            was_tried.wait(_LONGEST_START_SECONDS)

    def stop(self) -> None:
        self._stop(self)
        if was_tried := self._was_tried:
            was_tried.set()

    def show(self, sighting: Sighting | None, until: float = 0, obstacle: str = "") -> None:
        is_news = sighting != self._sighting or obstacle != self.obstacle
        self._sighting, self._valid_until, self.obstacle = sighting, until, obstacle
        if (sighting or obstacle) and (was_tried := self._was_tried):
            self._was_tried = None
            was_tried.set()
        if is_news:
            self._on_change()


class TenantWatcher:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._most_files = _raise_file_limit()
        self._watching, self._dialling = 0, asyncio.Lock()
        self._tasks: dict[ClusterWatch, asyncio.Task[None]] = {}
        self._thread = threading.Thread(target=self._loop.run_forever, name="watches", daemon=True)
        self._thread.start()

    def watch(self, target: Target, on_change: Callable[[], None]) -> ClusterWatch:
        """Starts a watch. `on_change` is called in the watching thread, and must not wait."""
        watch = ClusterWatch(on_change, self._stop)
        self._loop.call_soon_threadsafe(self._start, watch, target)
        return watch

    def close(self) -> None:
        async def cancel_all() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for each in others:
                each.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(cancel_all(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _start(self, watch: ClusterWatch, target: Target) -> None:
        self._tasks[watch] = self._loop.create_task(self._keep_watching(watch, target))

    def _stop(self, watch: ClusterWatch) -> None:
        self._loop.call_soon_threadsafe(lambda: self._tasks.pop(watch).cancel())

    async def _keep_watching(self, watch: ClusterWatch, target: Target) -> None:
        allowance, pause = allowance_for(len(target.nodes), self._loop.time()), 0.0
        # Watches that begin together are not renewed together.
        lifetime = random.uniform(0.02, 1) * RENEWAL_SECONDS
        while True:
            await self._take_turn_to_dial()
            started = self._loop.time()
            if await self._watch_once(watch, target, allowance, lifetime, is_retry=pause > 0):
                lifetime, pause = RENEWAL_SECONDS, 0
                continue
            was_sound = self._loop.time() - started > _SOUND_SECONDS
            pause = min(max(0 if was_sound else 2 * pause, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(
                random.uniform(0.5, 1) * (UNWATCHABLE_PAUSE_SECONDS if watch.obstacle else pause)
            )

    async def _take_turn_to_dial(self) -> None:
        """Spreads connections out by their start, since dead clusters would fill a cap on those under way.

        Turns come more slowly while the event loop is behind. On a timetable they would pile up, and time
        out.
        """
        async with self._dialling:
            await asyncio.sleep(1 / _DIALS_PER_SECOND)

    async def _watch_once(
        self, watch: ClusterWatch, target: Target, allowance: Allowance, lifetime: float, *, is_retry: bool
    ) -> bool:
        """Watches over one connection, and returns whether that lasted for its whole lifetime."""
        session, server, outcome = None, "", "ok"

        def show_session() -> None:
            if session and session.sighting:
                watch.show(session.sighting, session.next_moment + ANSWER_SECONDS)

        self._watching += 1
        try:
            if self._watching > self._most_files - _RESERVED_FILES:
                raise UnwatchableError(
                    f"this process may open only {self._most_files} files; raise `ulimit -n`"
                )
            context = current_context(target.kubeconfig())
            server, dialling = context.cluster.url, dial(context)
            del context
            with closing(await dialling) as connection:
                now = self._loop.time()
                session = Session(
                    server, target.nodes, target.workloads, target.probe_seconds, allowance, now
                )
                await connection.carry(session, lifetime, show_session)
        except Exception as error:
            outcome = "failed"
            # Another server behind the same address may be sound, or this machine may have been busy.
            _show_failure(watch, server, error, is_certain=is_retry and not (session and session.sighting))
        finally:
            self._watching -= 1
        trace("kubernetes", f"watch {server}", outcome)
        return outcome == "ok"


def _show_failure(watch: ClusterWatch, server: str, error: Exception, *, is_certain: bool) -> None:
    is_lost = isinstance(error, InterruptedWatchError | RefusedError | OSError)
    stays_busy = is_certain and isinstance(error, BusyError)
    if not is_lost or stays_busy or (isinstance(error, OSError) and is_our_fault(error)):
        watch.show(None, obstacle=str(error) or type(error).__name__)
    elif not is_certain:
        watch.show(None)
    else:
        cause = InterruptedWatchError("timed out") if isinstance(error, TimeoutError) else error
        problem = (
            f"{server} {error}"
            if isinstance(error, RefusedError)
            else f"The Kubernetes API is not ready: {connection_failure(server, cause)}"
        )
        until = time.monotonic() + LONGEST_PAUSE_SECONDS + 3 * ANSWER_SECONDS
        watch.show(Sighting((problem,), answers=False), until)


def _raise_file_limit() -> int:
    """Raises the soft limit on open files, which is often 1,024, and returns it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (2**16, 10_240):  # macOS refuses more than the second
        with suppress(ValueError, OSError):
            limit = max(soft, wanted if hard == resource.RLIM_INFINITY else min(wanted, hard))
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return limit
    return soft
