"""Speaks HTTP/2 on one connection to a tenant's API: a list and a watch for each collection, and a probe.

It does no I/O and reads no clock. Everything that it waits for has a deadline, so silence ends the session.
A tenant can put any server at its API's address, so everything that it receives is paid for from an
allowance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from urllib.parse import urlsplit

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h2.settings

from tenantry.clients.allowance import Allowance
from tenantry.clients.kubernetes.watching.collection import MAX_MESSAGE_BYTES, Collection
from tenantry.clients.kubernetes.watching.errors import InterruptedWatchError, RefusedError, UnwatchableError
from tenantry.fleet.health.readiness import ExpectedNode, Workload
from tenantry.fleet.health.sightings import Sighting, sighting_of

ANSWER_SECONDS = 10
# An API server sends each watch a bookmark about once a minute.
SILENT_SECONDS = 90
# A session is replaced well before this. It only lets the server clear up after a client that has vanished.
_WATCH_SECONDS = 3600

# Costs are in bytes of content, each of which takes about 10 ns. A byte of framing or headers takes longer.
_FRAMING_COST, _MESSAGE_COST, _SESSION_COST = 300, 10_000, 1_000_000
# So much may be the content of a TLS record and of a frame that have yet to end.
_UNFINISHED_BYTES = 2 * 2**14
_CONFIGURATION = h2.config.H2Configuration(
    client_side=True, validate_outbound_headers=False, normalize_outbound_headers=False
)


def allowance_for(nodes: int, now: float) -> Allowance:
    """Returns what a tenant may cost: about a thousandth of a core, and more for each node that it has."""
    return Allowance(16_000_000 + 200_000 * nodes, 150_000 + 2_000 * nodes, now)


class _Connection(h2.connection.H2Connection):
    # The default would remember every probe.
    MAX_CLOSED_STREAMS = 8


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
        self._authority, self._prefix = parts.netloc, parts.path.rstrip("/")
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
        self._connection = _Connection(_CONFIGURATION)
        self._connection.initiate_connection()
        # A table of the server's headers would fill with dates and ids that never recur.
        codes = h2.settings.SettingCodes
        self._connection.update_settings({codes.ENABLE_PUSH: 0, codes.HEADER_TABLE_SIZE: 512})
        for each in self._collections:
            self._ask(_Purpose.LIST, each, each.list_path(), now + ANSWER_SECONDS)

    @property
    def next_moment(self) -> float:
        """Returns when `tick` has something to do."""
        return min([self._next_probe, *(each.deadline for each in self._requests.values())])

    def outgoing(self) -> bytes:
        return self._connection.data_to_send()

    def tick(self, now: float) -> None:
        if any(each.deadline <= now for each in self._requests.values()):
            raise InterruptedWatchError("timed out")
        if now >= self._next_probe:
            self._next_probe = now + self._probe_seconds
            nodes = self._collections[0]
            try:
                self._ask(_Purpose.PROBE, nodes, nodes.probe_path(), now + ANSWER_SECONDS)
            except h2.exceptions.H2Error:
                raise InterruptedWatchError("it takes no more requests") from None

    def receive(self, data: bytes, wire_bytes: int, now: float) -> None:
        """`wire_bytes` is how much it took with TLS."""
        try:
            events = self._connection.receive_data(data)
            content = sum(len(each.data) for each in events if isinstance(each, h2.events.DataReceived))
            self._unpaid += wire_bytes - content
            framing = max(self._unpaid - _UNFINISHED_BYTES, 0)
            self._unpaid -= framing
            self._pay(content + _FRAMING_COST * framing + _MESSAGE_COST, now)
            for event in events:
                self._handle(event, now)
        except (h2.exceptions.H2Error, ValueError, KeyError):
            raise UnwatchableError("it does not speak HTTP/2 as an API server does") from None

    def _handle(self, event: h2.events.Event, now: float) -> None:
        if isinstance(event, h2.events.DataReceived):
            self._connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            self._take_data(self._requests[event.stream_id], event.data, now)
        elif isinstance(event, h2.events.ResponseReceived):
            self._requests[event.stream_id].status = int(dict(event.headers)[b":status"])
        elif isinstance(event, h2.events.StreamEnded):
            self._finish(self._requests.pop(event.stream_id), now)
        elif isinstance(event, h2.events.StreamReset | h2.events.ConnectionTerminated):
            raise InterruptedWatchError("it closed the connection")

    def _take_data(self, request: _Request, data: bytes, now: float) -> None:
        if request.purpose is not _Purpose.WATCH or request.status != 200:
            request.body += data
            if len(request.body) > MAX_MESSAGE_BYTES:
                raise UnwatchableError("it sends a reply that is too large")
            return
        for line in request.collection.whole_events(data):
            self._pay(_MESSAGE_COST, now)
            request.deadline = now + SILENT_SECONDS
            if request.collection.take_event(line):
                self._look()

    def _finish(self, request: _Request, now: float) -> None:
        collection = request.collection
        if request.purpose is _Purpose.WATCH:
            if request.status in (403, 405):
                raise UnwatchableError(f"it refuses to watch {collection.kind}s")
            raise InterruptedWatchError("it ended a watch")
        if request.status != 200:
            raise RefusedError(f"list {collection.kind}s", request.status, bytes(request.body))
        if request.purpose is _Purpose.PROBE:
            return
        self._pay(_MESSAGE_COST * request.body.count(b'"metadata"'), now)
        if collection.take_page(bytes(request.body)):
            self._ask(_Purpose.WATCH, collection, collection.watch_path(_WATCH_SECONDS), now + SILENT_SECONDS)
            self._look()
        else:
            # The deadline is the whole list's, or endless pages would never end.
            self._ask(_Purpose.LIST, collection, collection.list_path(), request.deadline)

    def _look(self) -> None:
        found = [each.problems for each in self._collections if each.problems is not None]
        if len(found) == len(self._collections):
            problems = {key: each for collection in found for key, each in collection.items()}
            self.sighting = sighting_of(self._expected, self._workloads, problems)

    def _ask(self, purpose: _Purpose, collection: Collection, path: str, deadline: float) -> None:
        stream = self._connection.get_next_available_stream_id()
        headers = [
            (":method", "GET"),
            (":scheme", "https"),
            (":authority", self._authority),
            (":path", self._prefix + path),
            ("accept", "application/json"),
            ("user-agent", "tenantry"),
        ]
        self._connection.send_headers(stream, headers, end_stream=True)
        self._requests[stream] = _Request(purpose, collection, deadline)

    def _pay(self, cost: float, now: float) -> None:
        if not self._allowance.spend(cost, now):
            raise UnwatchableError("it sends more than a cluster of its size has reason to")
