"""Gathers what can be learnt of a failed node into one text, and stores that beside the tenant's backups."""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from datetime import datetime
from typing import TypeVar

import obstore
from lightkube.resources.core_v1 import Event, Node, Pod

from tenantry.clients.backups import BackupStore
from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.kubernetes.objects import Json
from tenantry.clients.talos.node import TalosNode
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.schema.backups import Backups

T = TypeVar("T")

KEPT = 10
SECONDS = 25
SECTION_CHARACTERS = 200_000
# It stands before the reason, in place of an answer.
NOT_SAVED = "Not saved: "
_FILE_NAME = re.compile(r"\d{8}T\d{6}Z-[-a-z0-9]+\.txt")
# A tenant writes its logs, and an operator reads them in a terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class NodeWitness(Kubernetes):
    """Reads what Kubernetes says of a Node."""

    def node_object(self, name: str) -> Json:
        with self._request(f"get Node {name}"):
            node: Json = self._client.get(Node, name).to_dict()
        node["metadata"].pop("managedFields", None)
        return node

    def events_of(self, name: str) -> list[Json]:
        about = {"involvedObject.kind": "Node", "involvedObject.name": name}
        with self._request(f"list the events of Node {name}"):
            events = self._list(Event, namespace="*", fields=about)
        shown = ("lastTimestamp", "type", "reason", "count", "message")
        return [{key: each.get(key) for key in shown} for each in events]

    def pods_on(self, name: str) -> dict[str, Json]:
        """Returns each pod's status. Its spec is left out, since that may hold the tenant's secrets."""
        with self._request(f"list the pods of Node {name}"):
            pods = self._list(Pod, namespace="*", fields={"spec.nodeName": name})
        return {"{namespace}/{name}".format(**each["metadata"]): each.get("status", {}) for each in pods}


class TalosWitness(TalosNode):
    """Reads what Talos prints."""

    def output_of(self, *command: str) -> str:
        self._require_open_port()
        return self._call(*command).output


class PostMortemStore(BackupStore):
    """Keeps a tenant's newest post-mortems in a folder among its backups."""

    def __init__(self, settings: Backups, tenant: str) -> None:
        super().__init__(settings, f"{tenant}/post-mortems")

    def put(self, node: str, taken: datetime, text: str) -> str:
        """Stores one, and returns where it is. A store that hangs is given up on."""
        name = f"{taken:%Y%m%dT%H%M%SZ}-{node}.txt"

        def write() -> None:
            with self._connect("write") as store:
                obstore.put(store, name, text.encode(errors="replace"))
                found = (each["path"] for page in obstore.list(store) for each in page)
                for old in sorted(filter(_FILE_NAME.fullmatch, found))[:-KEPT]:
                    obstore.delete(store, old)

        if not wait([writing := _in_background(write)], SECONDS).done:
            raise TemporaryError(f"{self} did not take it within {SECONDS} s.")
        writing.result()
        return f"{self}/{name}"


def gather(
    sources: Mapping[str, Callable[[], object]], redact: Callable[[str], str], seconds: float = SECONDS
) -> str:
    """Asks all sources at once, and returns a section for each. One that fails or is late says so."""
    return "\n".join(f"== {title}\n{text}\n" for title, text in ask_all(sources, redact, seconds).items())


def ask_all(
    sources: Mapping[str, Callable[[], object]], redact: Callable[[str], str], seconds: float = SECONDS
) -> dict[str, str]:
    """Returns the text of each of those sections, by title."""
    deadline = time.monotonic() + seconds
    answers = {title: _in_background(source) for title, source in sources.items()}
    wait(answers.values(), deadline - time.monotonic())
    return {title: _cleaned(_text_of(each), redact) for title, each in answers.items()}


def _text_of(answer: Future[object]) -> str:
    if not answer.done():
        return f"{NOT_SAVED}no answer in time."
    if error := answer.exception():
        return f"{NOT_SAVED}{error}"
    result = answer.result()
    return result if isinstance(result, str) else json.dumps(result, indent=1, default=str)


def _cleaned(text: str, redact: Callable[[str], str]) -> str:
    # More is redacted than is kept, so that the cut cannot leave half a secret.
    shown = _CONTROL_CHARACTERS.sub("?", redact(text[-2 * SECTION_CHARACTERS :])).rstrip()
    if len(text) <= SECTION_CHARACTERS:
        return shown
    return f"(Only the end is kept.)\n{shown[-SECTION_CHARACTERS:]}"


def _in_background(work: Callable[[], T]) -> Future[T]:
    """Starts work on a thread that, unlike an executor's, nothing waits for at exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
