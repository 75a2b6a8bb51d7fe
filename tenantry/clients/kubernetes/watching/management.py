"""Watches the Deployments and StatefulSets of the management cluster, which serve all tenants.

Its kubeconfig is the operator's, and may need a proxy or an exec plugin. So each kind has a thread, and the
same transport as any other request.
"""

import random
import threading
import time
from collections.abc import Callable, Iterable

import httpx2

from tenantry.clients.connections import connection_failure
from tenantry.clients.kubernetes.kubeconfig import current_context
from tenantry.clients.kubernetes.transport import KubeconfigTransport
from tenantry.clients.kubernetes.watching.collection import Collection, Key, Problems
from tenantry.clients.kubernetes.watching.errors import InterruptedWatchError, RefusedError
from tenantry.clients.kubernetes.watching.session import ANSWER_SECONDS
from tenantry.clients.kubernetes.watching.tenants import (
    FIRST_PAUSE_SECONDS,
    LONGEST_PAUSE_SECONDS,
    RENEWAL_SECONDS,
    UNWATCHABLE_PAUSE_SECONDS,
)
from tenantry.clients.request_log import trace
from tenantry.fleet.health.readiness import Workload, missing_workload_problem

# It is given the namespaces in which the problems of a workload have changed.
OnChange = Callable[[Iterable[str]], None]


class ManagementWatch:
    """Any thread may use it. It begins to watch a kind when it is first asked about one."""

    def __init__(self, kubeconfig: str, probe_seconds: float, on_change: OnChange) -> None:
        self._kubeconfig, self._probe_seconds, self._on_change = kubeconfig, probe_seconds, on_change
        self._kinds: dict[str, _KindWatch] = {}
        self._stopped, self._lock = threading.Event(), threading.Lock()

    @property
    def obstacle(self) -> str:
        return next((each.obstacle for each in list(self._kinds.values()) if each.obstacle), "")

    def problems_of(self, workload: Workload) -> Problems | None:
        """Returns None while the watch is not current."""
        found = self._watch_of(workload.kind).current()
        if found is None:
            return None
        problems = found.get((workload.namespace, workload.name))
        return (missing_workload_problem(workload),) if problems is None else problems

    def wait_until_tried(self, workload: Workload) -> None:
        """Waits a while for the outcome of the first list of the workload's kind."""
        self._watch_of(workload.kind).was_tried.wait(6 * ANSWER_SECONDS)

    def stop(self) -> None:
        """The threads end with the request that is under way."""
        self._stopped.set()

    def _watch_of(self, kind: str) -> "_KindWatch":
        with self._lock:
            if kind not in self._kinds:
                watch = self._kinds[kind] = _KindWatch(
                    kind, self._probe_seconds, self._on_change, self._stopped
                )
                threading.Thread(target=watch.run, args=[self._kubeconfig], name=kind, daemon=True).start()
            return self._kinds[kind]


class _KindWatch:
    def __init__(
        self, kind: str, probe_seconds: float, on_change: OnChange, stopped: threading.Event
    ) -> None:
        self._kind, self._seconds = kind, max(1, round(probe_seconds))
        self._on_change, self._stopped = on_change, stopped
        self.obstacle, self.was_tried = "", threading.Event()
        self._problems: dict[Key, Problems] = {}
        self._valid_until = 0.0

    def current(self) -> dict[Key, Problems] | None:
        return self._problems if time.monotonic() < self._valid_until else None

    def run(self, kubeconfig: str) -> None:
        pause, server = 0.0, "the management cluster"
        while not self._stopped.wait(random.uniform(0.5, 1) * pause):
            started = time.monotonic()
            try:
                context = current_context(kubeconfig)
                server = context.cluster.url
                transport = KubeconfigTransport(context)
                with httpx2.Client(
                    base_url=server, transport=transport, trust_env=False, timeout=3 * ANSWER_SECONDS
                ) as client:
                    self._list_and_watch(client)
                pause = 0
            except Exception as error:
                self._valid_until = 0
                was_sound = time.monotonic() - started > self._seconds + 4 * ANSWER_SECONDS
                pause = min(max(0 if was_sound else 2 * pause, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
                if isinstance(error, RefusedError) and error.status == 403:
                    pause = UNWATCHABLE_PAUSE_SECONDS
                # One break, as when its API server restarts, is not worth a word.
                if pause > FIRST_PAUSE_SECONDS:
                    is_lost = isinstance(error, httpx2.HTTPError | OSError)
                    self.obstacle = connection_failure(server, error) if is_lost else f"{server}: {error}"
                self.was_tried.set()

    def _list_and_watch(self, client: httpx2.Client) -> None:
        collection = Collection.of_management(self._kind)
        while not collection.take_page(self._get(client, collection.list_path()), is_trusted=True):
            pass
        before, after = self._problems, collection.problems or {}
        self._problems, self._valid_until = after, time.monotonic() + self._seconds + 2 * ANSWER_SECONDS
        self.was_tried.set()
        self._on_change({key[0] for key in before.keys() | after.keys() if before.get(key) != after.get(key)})
        del before
        renewal = time.monotonic() + RENEWAL_SECONDS
        while time.monotonic() < renewal and not self._stopped.is_set():
            self._watch_for_a_while(client, collection)
            self._get(client, collection.probe_path())
            self._valid_until, self.obstacle = time.monotonic() + self._seconds + 2 * ANSWER_SECONDS, ""

    def _watch_for_a_while(self, client: httpx2.Client, collection: Collection) -> None:
        """The server must end the watch on time. That shows that nothing has been lost on the way."""
        started, path = time.monotonic(), collection.watch_path(self._seconds)
        with client.stream("GET", path, timeout=self._seconds + ANSWER_SECONDS) as reply:
            trace("kubernetes", f"watch {self._kind}s at {client.base_url}", reply.status_code)
            if reply.status_code != 200:
                raise RefusedError(f"watch {self._kind}s", reply.status_code, reply.read())
            for data in reply.iter_bytes():
                for line in collection.whole_events(data):
                    if key := collection.take_event(line):
                        self._on_change([key[0]])
                if self._stopped.is_set() or self.current() is None:
                    raise InterruptedWatchError("it did not end a watch on time")
        if time.monotonic() - started < self._seconds / 2:
            raise InterruptedWatchError("it ended a watch early")

    def _get(self, client: httpx2.Client, path: str) -> bytes:
        reply = client.get(path)
        trace("kubernetes", f"list {self._kind}s at {client.base_url}", reply.status_code)
        if reply.status_code != 200:
            raise RefusedError(f"list {self._kind}s", reply.status_code, reply.content)
        return reply.content
