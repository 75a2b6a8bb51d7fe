"""Calls one member of etcd by the JSON form of its API. `prepare-member` and the runner both use it."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import IO, Any

CLIENT_PORT, PEER_PORT, HEALTH_PORT = 2379, 2380, 2381
# Where a member without data waits for an order, and the common name of the one client that may give it.
ORDER_PORT, RUNNER = 2382, "tenantry"

Connect = Callable[[], AbstractContextManager[HTTPConnection]]

_DIGEST_BYTES = hashlib.sha256().digest_size


class EtcdError(Exception):
    """A call got no answer, or was refused."""


@dataclass(frozen=True)
class Member:
    """An entry in etcd's list of members."""

    id: str
    # Empty until it has first started.
    name: str
    peer_url: str
    is_learner: bool


@contextmanager
def request(
    connect: Connect, method: str, path: str, body: bytes | IO[bytes] = b"", **headers: str
) -> Iterator[HTTPResponse]:
    """Yields the response to one request on a connection of its own, whatever its status."""
    try:
        with connect() as connection:
            connection.request(method, path, body, {key.replace("_", "-"): headers[key] for key in headers})
            yield connection.getresponse()
    except (OSError, HTTPException, ValueError) as error:
        raise EtcdError(str(error) or type(error).__name__) from error


def require_success(response: HTTPResponse) -> None:
    if response.status != 200:
        text = response.read(2000).decode(errors="replace").strip()
        with suppress(ValueError, KeyError, TypeError):
            text = json.loads(text)["message"]
        raise EtcdError(text or f"status {response.status}")


class EtcdApi:
    def __init__(self, connect: Connect) -> None:
        self._connect = connect

    def members(self) -> list[Member]:
        """Returns the list that a majority confirms, so an answer also shows that etcd has its quorum."""
        return _members_in(self._call("cluster/member/list", linearizable=True))

    def add(self, peer_url: str, *, as_learner: bool) -> list[Member]:
        """Returns the list with the new member."""
        return _members_in(self._call("cluster/member/add", peerURLs=[peer_url], isLearner=as_learner))

    def promote(self, member: Member) -> None:
        self._call("cluster/member/promote", ID=member.id)

    def remove(self, member: Member) -> None:
        self._call("cluster/member/remove", ID=member.id)

    def status(self) -> dict[str, Any]:
        return self._call("maintenance/status")

    def pass_leadership(self, to: Member) -> None:
        """Only the leader takes this call."""
        self._call("maintenance/transfer-leadership", targetID=to.id)

    def full_members(self) -> list[str]:
        """Returns the ids of the members that have passed their quota, which stops all writes."""
        alarms = self._call("maintenance/alarm", action="GET").get("alarms", ())
        return [each["memberID"] for each in alarms if each.get("alarm") == "NOSPACE"]

    def defragment(self) -> None:
        self._call("maintenance/defragment")

    def allow_writes(self, member_id: str) -> None:
        self._call("maintenance/alarm", action="DEACTIVATE", memberID=member_id, alarm="NOSPACE")

    def snapshot(self) -> Iterator[bytes]:
        """Yields a snapshot in pieces. It raises after the last, unless they end in their own digest."""
        digest, tail = hashlib.sha256(), b""
        with request(self._connect, "POST", "/v3/maintenance/snapshot", b"{}") as response:
            require_success(response)
            for line in response:
                if "result" not in (message := json.loads(line)):
                    raise EtcdError(message.get("error", {}).get("message", "the snapshot broke off"))
                piece = base64.b64decode(message["result"].get("blob", ""))
                tail += piece
                digest.update(tail[:-_DIGEST_BYTES])
                tail = tail[-_DIGEST_BYTES:]
                yield piece
        if tail != digest.digest():
            raise EtcdError("the snapshot broke off, or is damaged")

    def _call(self, path: str, **fields: object) -> dict[str, Any]:
        with request(self._connect, "POST", f"/v3/{path}", json.dumps(fields).encode()) as response:
            require_success(response)
            return dict(json.load(response))


def _members_in(reply: dict[str, Any]) -> list[Member]:
    return [
        Member(each["ID"], each.get("name", ""), each["peerURLs"][0], each.get("isLearner", False))
        for each in reply["members"]
    ]
