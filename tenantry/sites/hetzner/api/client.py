"""Sends one project's requests through Hetzner's own library, and gives the API's rows as they are.

A change returns only when its actions have ended. A resource that is busy is waited for, and so is the hourly
rate limit where that is short. No error holds the token or user data.

The library itself repeats a request that timed out or met a conflict. So a create can be sent twice, and its
caller must expect to collide with its own first try.
"""

import hashlib
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, Self

import requests

from tenantry.clients import request_log, secrets
from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.clients.connections import connection_error_code, connection_failure, system_bundle
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.findings import shortened
from tenantry.fleet.tenant import Tenant
from tenantry.sites.cloud.api.extras import MissingExtraError
from tenantry.sites.cloud.api.pacing import PacedClient
from tenantry.sites.hetzner.api.errors import NO_ANSWER, HetznerError, error_for
from tenantry.sites.hetzner.settings import HetznerSettings

Row = dict[str, Any]

# What a sweep leaves of a project's 3600 requests an hour, for runs and for the tenant's controllers.
SWEEP_RESERVE = 600

_PAGE_SIZE = 50
_TIMEOUT_SECONDS = (10, 60)
_RATE_LIMIT_SECONDS = 120
_LOCK_SECONDS = 300
# A server is made by copying its snapshot, which is slow across continents.
_ACTION_SECONDS = 1800
_REPEATS = 2
# The library repeats the other failures that pass.
_REPEATED = (NO_ANSWER, "server_error", "service_error", "http_500", "http_503")
_HIGHEST_ID = 2**53 - 1
_READ_ONLY = ("token_readonly", "forbidden")
_MAX_MESSAGE_LENGTH = 300


@dataclass(frozen=True)
class _Allowance:
    """What an answer says of the project's rate limit, which refills evenly until `full_at`."""

    limit: int
    remaining: int
    full_at: int

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> Self | None:
        values = [headers.get(f"RateLimit-{name}", "") for name in ("Limit", "Remaining", "Reset")]
        return cls(*map(int, values)) if all(map(str.isdecimal, values)) else None

    def seconds_until(self, wanted: int, now: float) -> float:
        """Returns how long it takes until this many requests are left, if nobody makes any."""
        seconds_each = max(self.full_at - now, 0) / max(self.limit - self.remaining, 1)
        return (wanted - self.remaining) * seconds_each


class _RateLimitedError(Exception):
    """Leaves the library before its own retries, which cannot be stopped and ignore the headers."""


class Hetzner(PacedClient):
    """A session with one tenant's project.

    One with a `reserve` is for sweeps. It never waits for the rate limit, and makes no request once it knows
    that only so many are left.
    """

    title = "Hetzner"
    # Every poll counts against the rate limit, so they soon become rare.
    pauses = (0.1, 0.3, 1.0, 2.0, 3.0, 5.0, 5.0, 5.0, 10.0, 10.0, 15.0)

    def __init__(
        self, endpoint: str, token: str, tenant: str, *, reserve: int = 0, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        try:
            import hcloud
        except ModuleNotFoundError:
            raise MissingExtraError("hetzner", "hcloud") from None
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError(
                f"The Hetzner token of {tenant} has a space, a line break or a character that no token has. "
                "Copy it again."
            )
        self.endpoint, self.tenant, self.clock = endpoint.rstrip("/"), tenant, clock
        self._token, self._reserve = token, reserve
        self._library = hcloud.Client(
            token, api_endpoint=self.endpoint, application_name="tenantry", timeout=_TIMEOUT_SECONDS
        )
        self._refusal = hcloud.APIException
        self._allowance: _Allowance | None = None

    @property
    def remaining(self) -> int | None:
        """How many requests the project had left at the last answer."""
        return self._allowance.remaining if self._allowance else None

    @property
    def token_digest(self) -> str:
        """Tells one token from another. A token is far too long to be guessed from it."""
        return hashlib.sha256(self._token.encode()).hexdigest()[:16]

    def get(self, path: str, **params: object) -> Row:
        return self._request("GET", path, params=params)

    def list(self, collection: str, **params: object) -> list[Row]:
        """Returns the rows of every page of a collection, such as `servers` or `servers/7/actions`."""
        rows: dict[int, Row] = {}
        page = 1
        while page:
            answer = self.get(f"/{collection}", **params, page=page, per_page=_PAGE_SIZE)
            # By id, since a row that is added meanwhile pushes another onto the next page.
            rows |= {row["id"]: row for row in self._field(answer, collection.rpartition("/")[2])}
            page = answer.get("meta", {}).get("pagination", {}).get("next_page")
        return [*rows.values()]

    def named(self, collection: str, name: str) -> Row | None:
        return next((row for row in self.list(collection, name=name) if row["name"] == name), None)

    def by_id(self, collection: str, identifier: int) -> Row | None:
        """Returns None only if Hetzner itself says that there is no such row."""
        try:
            answer = self.get(f"/{collection}/{identifier}")
        except HetznerError as error:
            if error.reason != "not_found":
                raise
            return None
        row: Row = self._field(answer, collection.removesuffix("s"))
        return row

    def post(self, path: str, body: Mapping[str, object] | None = None) -> Row:
        return self._change("POST", path, body)

    def put(self, path: str, body: Mapping[str, object]) -> Row:
        return self._change("PUT", path, body)

    def delete(self, path: str) -> None:
        """Succeeds if it is gone already."""
        try:
            self._change("DELETE", path, None)
        except HetznerError as error:
            if error.reason != "not_found":
                raise

    def is_read_only(self) -> bool:
        """Asks for an empty update of something that does not exist, since no request describes a token."""
        try:
            self.put(f"/placement_groups/{_HIGHEST_ID}", {})
        except HetznerError as error:
            # Hetzner does not say whether it looks at the id or at the body first.
            if error.reason not in (*_READ_ONLY, "not_found", "invalid_input"):
                raise
            return error.reason in _READ_ONLY
        return False

    def wait_for(self, actions: Sequence[Row], subject: str) -> None:
        """Waits until each action has ended, and raises if one failed."""
        for action in actions:
            ended = self.ended(action, subject)
            if ended["status"] != "success":
                error = ended["error"] or {"code": "action_failed", "message": "it gave no reason"}
                said = self._concealed(error["message"])
                raise error_for(
                    f"Hetzner failed to {ended['command']} for {subject}: {said} ({error['code']}).",
                    error["code"],
                )

    def ended(self, action: Row, subject: str) -> Row:
        """Waits until the action has ended, well or not, and returns it as it is then."""
        awaited = f"Hetzner to end action {action['id']} ({action['command']}) for {subject}"
        for polls in self.polls(awaited, _ACTION_SECONDS):
            if polls:
                action = self._field(self.get(f"/actions/{action['id']}"), "action")
            if action["status"] != "running":
                break
        return action

    def _change(self, method: str, path: str, body: Mapping[str, object] | None) -> Row:
        answer = self._request(method, path, json=body)
        actions = [answer.get("action"), *answer.get("actions", ()), *(answer.get("next_actions") or ())]
        self.wait_for([each for each in actions if each], f"{method} {path}")
        return answer

    def _request(self, method: str, path: str, **content: Any) -> Row:
        started, failures = self.clock.monotonic(), 0
        for polls in itertools.count():
            self._keep_reserve()
            try:
                return self._send(method, path, content)
            except _RateLimitedError:
                self._wait_for_rate_limit(self.clock.monotonic() - started)
            except HetznerError as error:
                if error.reason == "locked" and self.clock.monotonic() - started < _LOCK_SECONDS:
                    self.pause(polls, f"the lock on {path}")
                elif error.reason in _REPEATED and method != "POST" and failures < _REPEATS:
                    self.pause(failures := failures + 1, "Hetzner to answer")
                else:
                    raise
        raise AssertionError

    def _send(self, method: str, path: str, content: Mapping[str, Any]) -> Row:
        def note(response: requests.Response, **_: object) -> None:
            request_log.trace("hetzner", f"{method} {self.endpoint}{path}", response.status_code)
            self._allowance = _Allowance.of(response.headers) or self._allowance
            if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
                response.close()
                raise _RateLimitedError

        try:
            answer = self._library.request(
                method,
                path,
                hooks={"response": note},
                verify=str(system_bundle()),
                # Without one, a login in ~/.netrc would take the token's place.
                auth=lambda request: request,
                allow_redirects=False,
                **content,
            )
        except self._refusal as error:
            reason = error.code if isinstance(error.code, str) else f"http_{error.code}"
            said = self._explanation(error.message, error.details, content.get("json") or {})
            raise error_for(
                f"Hetzner refused {method} {path} in the project of {self.tenant}: {said} ({reason}).", reason
            ) from None
        except requests.RequestException as error:
            why = self._concealed(connection_failure(self.endpoint, error))
            raise error_for(
                f"Hetzner is needed, but {why} ({NO_ANSWER}).", NO_ANSWER, code=connection_error_code(error)
            ) from None
        return answer if isinstance(answer, dict) else {}

    def _field(self, answer: Row, name: str) -> Any:
        if name not in answer:
            raise TenantryError(
                f"{self.endpoint} does not answer as the Hetzner Cloud API does. Check the site's "
                "`endpoint`, which ends in /v1."
            )
        return answer[name]

    def _explanation(self, message: str, details: object, body: Mapping[str, object]) -> str:
        details = details if isinstance(details, dict) else {}
        fields = details.get("fields") or ()
        if "user_data" in body and fields:
            # It holds the cluster's keys, and a complaint about a field may quote it.
            return f"invalid input in {', '.join(each['name'] for each in fields)}"
        if user_data := body.get("user_data"):
            message = message.replace(str(user_data), "[user data]")
        notes = [f"{each['name']}: {', '.join(each.get('messages', ()))}" for each in fields]
        notes += [f"limit {each['name']}" for each in details.get("limits") or ()]
        return self._concealed("; ".join([message, *notes]))

    def _concealed(self, text: str) -> str:
        return shortened(" ".join(text.replace(self._token, "[token]").split()), _MAX_MESSAGE_LENGTH)

    def _keep_reserve(self) -> None:
        if self._reserve and (known := self._allowance):
            # A project with a lower limit than usual would otherwise never be swept.
            reserve = min(self._reserve, known.limit // 2)
            if known.remaining <= reserve and self.clock.time() < known.full_at:
                raise self._rate_limit_error(
                    f"has only {known.remaining} requests left, which are kept for runs and its controllers"
                )

    def _wait_for_rate_limit(self, waited: float) -> None:
        seconds = max(self._allowance.seconds_until(1, self.clock.time()) if self._allowance else 0, 1)
        if self._reserve or waited + seconds > _RATE_LIMIT_SECONDS:
            raise self._rate_limit_error("has used up its requests")
        self.sleep(seconds, "Hetzner's rate limit")

    def _rate_limit_error(self, state: str) -> HetznerError:
        message = f"The Hetzner project of {self.tenant} {state} (rate_limit_exceeded)."
        if self._allowance:
            full_at = datetime.fromtimestamp(self._allowance.full_at, UTC)
            message += f" It has all {self._allowance.limit} again at {full_at:%H:%M} UTC."
        return error_for(
            f"{message} Run again then. If this recurs, look for another program that uses the project.",
            "rate_limit_exceeded",
        )


def connect(tenant: Tenant[HetznerSettings], *, reserve: int = 0) -> Hetzner:
    """Opens the tenant's project, with the token that fleet.yaml names."""
    reference = tenant.site.token_of(tenant.name, tenant.spec.id)
    token = secrets.resolve(reference, f"the Hetzner token of {tenant.name}")
    return Hetzner(tenant.site.endpoint, token, tenant.name, reserve=reserve)
