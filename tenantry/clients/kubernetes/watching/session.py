"""Runs one connection to a tenant's API: a list and a watch for each collection, and a probe.

It does no I/O and reads no clock. Everything that it waits for has a deadline, so silence ends the session.
A tenant can put any server at its API's address, so everything that it receives is paid for from an
allowance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from urllib.parse import urlsplit

from tenantry.clients.allowance import Allowance
from tenantry.clients.kubernetes.watching.collection import MAX_MESSAGE_BYTES, Collection
from tenantry.clients.kubernetes.watching.errors import (
    BusyError,
    InterruptedWatchError,
    RefusedError,
    UnwatchableError,
)
from tenantry.clients.kubernetes.watching.http2 import Http2Client
from tenantry.fleet.health.readiness import ExpectedNode, Workload
from tenantry.fleet.health.sightings import Sighting, sighting_of

ANSWER_SECONDS = 10
# The server must end each watch after this, which shows that it did not hang. Bookmarks would not do: it
# sends none until its cache has got past the version that the watch began at.
WATCH_SECONDS = 180

# Costs are in bytes of content, each of which takes about 10 ns. A byte of TLS's own may take far longer.
_JUDGING_COST = 100
_TLS_BYTE_COST, _FRAME_COST, _MESSAGE_COST, _SESSION_COST = 100, 2_000, 10_000, 1_000_000
# So much may be the content of a TLS record that has yet to end.
_UNFINISHED_BYTES = 2**14


def allowance_for(nodes: int, now: float) -> Allowance:
    """Returns what a tenant may cost: about a thousandth of a core, and more for each node that it has."""
    return Allowance(16_000_000 + 200_000 * nodes, 150_000 + 2_000 * nodes, now)


class _Purpose(Enum):
    LIST = auto()
    WATCH = auto()
    PROBE = auto()


@dataclass(slots=True)
class _Request:
    purpose: _Purpose
    collection: Collection
    deadline: float
    status: int = 0
    body: bytearray = field(default_factory=bytearray)


class Session:
    def __init__(
        self,
        server: str,
        nodes: Sequence[ExpectedNode],
        workloads: Sequence[Workload],
        probe_seconds: float,
        allowance: Allowance,
        now: float,
    ) -> None:
        parts = urlsplit(server)
        self._prefix = parts.path.rstrip("/")
        self._expected, self._workloads = nodes, workloads
        self._collections = [Collection.of_nodes(nodes), *map(Collection.of_workload, workloads)]
        self._probe_seconds, self._allowance = probe_seconds, allowance
        self._requests: dict[int, _Request] = {}
        self._next_probe = now + probe_seconds
        # The bytes that have arrived, and are not known to be content.
        self._unpaid = 0
        # None until every collection has been listed.
        self.sighting: Sighting | None = None
        self._pay(_SESSION_COST, now)
        self._client = Http2Client(parts.netloc)
        for each in self._collections:
            self._ask(_Purpose.LIST, each, each.list_path(), now + ANSWER_SECONDS)

    @property
    def next_moment(self) -> float:
        """Returns when `tick` has something to do."""
        return min([self._next_probe, *(each.deadline for each in self._requests.values())])

    def outgoing(self) -> bytes:
        return self._client.outgoing()

    def tick(self, now: float) -> None:
        if any(each.deadline <= now for each in self._requests.values()):
            raise InterruptedWatchError("timed out")
        if now >= self._next_probe:
            self._next_probe = now + self._probe_seconds
            nodes = self._collections[0]
            self._ask(_Purpose.PROBE, nodes, nodes.probe_path(), now + ANSWER_SECONDS)

    def receive(self, data: bytes, wire_bytes: int, now: float) -> None:
        """`wire_bytes` is how much it took with TLS."""
        earlier = self._client.frames_received
        self._unpaid += wire_bytes - len(data)
        overhead = max(self._unpaid - _UNFINISHED_BYTES, 0)
        self._unpaid -= overhead
        self._pay(_MESSAGE_COST + len(data) + _TLS_BYTE_COST * overhead, now)
        for part in self._client.receive(data):
            if (request := self._requests.get(part.stream)) is None or (part.status and request.status):
                raise UnwatchableError("it sends replies that were not asked for")
            request.status = request.status or part.status
            self._take_data(request, part.data, now)
            if part.is_last:
                self._finish(self._requests.pop(part.stream), now)
        self._pay(_FRAME_COST * (self._client.frames_received - earlier), now)

    def _take_data(self, request: _Request, data: bytes, now: float) -> None:
        if request.purpose is not _Purpose.WATCH or request.status != 200:
            request.body += data
            if len(request.body) > MAX_MESSAGE_BYTES:
                raise UnwatchableError("it sends a reply that is too large")
            return
        for line in request.collection.whole_events(data):
            self._pay(_MESSAGE_COST, now)
            if request.collection.take_event(line):
                self._look()
            self._pay_for_judging(request.collection, now)

    def _finish(self, request: _Request, now: float) -> None:
        collection = request.collection
        if request.status == 429:
            raise BusyError("it has too many requests")
        if request.purpose is _Purpose.WATCH:
            if request.status in (403, 405):
                raise UnwatchableError(f"it refuses to watch {collection.kind}s")
            if request.status != 200 or now < request.deadline - 2 * ANSWER_SECONDS:
                raise InterruptedWatchError("it ended a watch")
            self._watch(collection, now)
            return
        if request.status != 200:
            raise RefusedError(f"list {collection.kind}s", request.status, bytes(request.body))
        if request.purpose is _Purpose.PROBE:
            return
        is_complete = collection.take_page(bytes(request.body))
        self._pay_for_judging(collection, now)
        if is_complete:
            self._watch(collection, now)
            self._look()
        else:
            # The deadline is the whole list's, or endless pages would never end.
            self._ask(_Purpose.LIST, collection, collection.list_path(), request.deadline)

    def _watch(self, collection: Collection, now: float) -> None:
        deadline = now + WATCH_SECONDS + ANSWER_SECONDS
        self._ask(_Purpose.WATCH, collection, collection.watch_path(WATCH_SECONDS), deadline)

    def _look(self) -> None:
        found = [each.problems for each in self._collections if each.problems is not None]
        if len(found) == len(self._collections):
            problems = {key: each for collection in found for key, each in collection.items()}
            self.sighting = sighting_of(self._expected, self._workloads, problems)

    def _ask(self, purpose: _Purpose, collection: Collection, path: str, deadline: float) -> None:
        self._requests[self._client.get(self._prefix + path)] = _Request(purpose, collection, deadline)

    def _pay_for_judging(self, collection: Collection, now: float) -> None:
        judged, collection.judged = collection.judged, 0
        self._pay(_JUDGING_COST * judged, now)

    def _pay(self, cost: float, now: float) -> None:
        if not self._allowance.spend(cost, now):
            raise UnwatchableError("it sends more than a cluster of its size has reason to")
