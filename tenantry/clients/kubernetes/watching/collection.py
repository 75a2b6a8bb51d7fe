"""Keeps what is wrong with the objects of one kind, from a list and the events that follow it.

It does no I/O. Only the verdicts are kept, so an event that changes none, such as a heartbeat, goes
unnoticed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, cast
from urllib.parse import quote, urlencode

from tenantry.clients.kubernetes.objects import Json, node_state, one_line, workload_state
from tenantry.clients.kubernetes.watching import messages
from tenantry.clients.kubernetes.watching.errors import InterruptedWatchError, UnwatchableError
from tenantry.fleet.health.readiness import ExpectedNode, Workload, controller_problems, node_problems

# An object's namespace and name.
Key = tuple[str, str]
Problems = tuple[str, ...]

# An API server stores no object of more than 1.5 MiB.
MAX_MESSAGE_BYTES = 2 * 2**20
_PAGE = 50
_MAX_TOKEN_CHARACTERS = 2048


class Collection:
    def __init__(
        self, kind: str, path: str, judge: Callable[[Key, Json], Problems | None], name: str = ""
    ) -> None:
        """`judge` returns None for an object that is of no interest. With `name`, only that is asked for."""
        self.kind, self._path, self._judge = kind, path, judge
        self._selector = {"fieldSelector": f"metadata.name={name}"} if name else {}
        # The problems of each object that exists. None until a list has been read to its end.
        self.problems: dict[Key, Problems] | None = None
        self._listed: dict[Key, Problems] = {}
        self._version = self._next_page = ""
        self._partial = bytearray()
        # How many characters and list items have been judged, which takes far longer than to skip them.
        self.judged = 0

    @classmethod
    def of_nodes(cls, nodes: Sequence[ExpectedNode]) -> Self:
        expected = {each.name: each for each in nodes}

        def judge(key: Key, node: Json) -> Problems | None:
            if key[0] or (each := expected.get(key[1])) is None:
                return None
            return tuple(node_problems([each], {each.name: node_state(node)}))

        return cls("Node", "/api/v1/nodes", judge)

    @classmethod
    def of_workload(cls, workload: Workload) -> Self:
        def judge(key: Key, found: Json) -> Problems | None:
            return _problems_of(workload, found) if key == (workload.namespace, workload.name) else None

        path = f"/apis/apps/v1/namespaces/{quote(workload.namespace)}/{workload.kind.lower()}s"
        return cls(workload.kind, path, judge, workload.name)

    @classmethod
    def of_management(cls, kind: Any) -> Self:
        def judge(key: Key, found: Json) -> Problems:
            return _problems_of(Workload("management", kind, *key), found)

        return cls(kind, f"/apis/apps/v1/{kind.lower()}s", judge)

    def list_path(self) -> str:
        position = {"continue": self._next_page} if self._next_page else {}
        return f"{self._path}?{urlencode({**self._selector, 'limit': _PAGE, **position})}"

    def watch_path(self, seconds: int) -> str:
        """Returns the request that goes on from the last event. It drops what there is of a later one."""
        self._partial.clear()
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        return f"{self._path}?{urlencode({**self._selector, **query, 'resourceVersion': self._version})}"

    def probe_path(self) -> str:
        """Returns a list that finds nothing, but for which the server checks the login and asks etcd.

        A watch proves neither: it is served from the server's cache, to a login that was checked at its
        start.
        """
        return f"{self._path}?fieldSelector=metadata.name%3D-"

    def take_page(self, body: bytes, *, is_trusted: bool = False) -> bool:
        """Takes the reply to `list_path`, and returns whether the list is complete."""
        with _decoding():
            page = messages.decode_page(body)
            if len(page["items"]) > _PAGE and not is_trusted:
                raise ValueError("the page is longer than was asked for")
            for item in page["items"]:
                if (problems := self._problems_in(key := _key_of(item), cast(Json, item))) is not None:
                    self._listed[key] = problems
            self._version = _token(page["metadata"]["resourceVersion"])
            self._next_page = _token(page["metadata"].get("continue", ""))
        if not self._next_page:
            self.problems, self._listed = self._listed, {}
        return not self._next_page

    def whole_events(self, data: bytes) -> list[bytearray]:
        """Takes more of the reply to `watch_path`, and returns the events that it completes."""
        self._partial += data
        if len(self._partial) > MAX_MESSAGE_BYTES:
            raise UnwatchableError("it sends an event that is too large")
        if b"\n" not in data:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return lines

    def take_event(self, line: bytearray) -> Key | None:
        """Applies one event, and returns the object whose problems it changed, if any."""
        assert self.problems is not None
        with _decoding():
            event = messages.decode_event(line)
            item = event["object"]
            if event["type"] == "ERROR":
                # Most often 410 Gone: the server has dropped events that were not yet sent.
                raise InterruptedWatchError(f"it ended a watch: {one_line(item.get('message', ''))}")
            self._version = _token(item["metadata"]["resourceVersion"])
            if event["type"] == "BOOKMARK":
                return None
            key = _key_of(item)
            problems = None if event["type"] == "DELETED" else self._problems_in(key, cast(Json, item))
        if problems == self.problems.get(key):
            return None
        if problems is None:
            del self.problems[key]
        else:
            self.problems[key] = problems
        return key

    def _problems_in(self, key: Key, item: Json) -> Problems | None:
        conditions, taints = item.get("status", {}).get("conditions", ()), item["spec"].get("taints", ())
        self.judged += (
            100 + len(taints) + sum(1 + min(len(each.get("message", "")), 2000) for each in conditions)
        )
        return self._judge(key, item)


def _problems_of(workload: Workload, found: Json) -> Problems:
    return tuple(controller_problems(workload, workload_state({**found, "kind": workload.kind}, ())))


def _key_of(item: messages.Item) -> Key:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _token(text: str) -> str:
    if len(text) > _MAX_TOKEN_CHARACTERS:
        raise ValueError(text)
    return text


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UnwatchableError("it does not answer as a Kubernetes API does") from None
