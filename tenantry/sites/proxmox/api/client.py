"""Calls the Proxmox API, with retries and with errors that a user can act on.

proxmoxer would do, but its login takes no TLS settings, and so fails on Proxmox's own CA under Python 3.13.
"""

import re
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from urllib.parse import quote

import requests
import tenacity
from urllib3.exceptions import ConnectTimeoutError

from tenantry.clients import secrets
from tenantry.clients.connections import (
    certificates_in,
    connection_error_code,
    connection_failure,
    session_trusting,
    system_bundle,
)
from tenantry.clients.request_log import trace
from tenantry.clients.waiting import wait_until
from tenantry.fleet.errors import InputError
from tenantry.sites.proxmox.api.errors import NEEDED
from tenantry.sites.proxmox.api.errors import ProxmoxError as ProxmoxError
from tenantry.sites.proxmox.api.failover import Failover, Standing, standing_in
from tenantry.sites.proxmox.diagnose.permission_errors import missing_privilege
from tenantry.sites.proxmox.settings import ProxmoxSettings

# `insecure: true` was asked for in so many words.
warnings.filterwarnings("ignore", "Unverified HTTPS request")

_REQUEST_SECONDS = 45  # a host gives up on forwarding after 30
# How long a host may take to accept a connection, or to say how it stands, when there is another to try.
_FAILOVER_SECONDS = 5
_TASK_SECONDS = 600
_NO_QUORUM = "no quorum"
_ABSENT = re.compile(r"does not exist|no such (user|token|IPSet)")
# From a reverse proxy in front of the endpoint's host.
_PROXY_FAILURES = (502, 503, 504)
_GATEWAY_FAILURES = (*_PROXY_FAILURES, 595, 596, 599)
_REMEDIES = {
    "name-not-resolved": "check the site's `endpoint`, and this machine's DNS",
    "connection-refused": "check the port in the site's `endpoint`, usually 8006, and that pveproxy runs",
    "certificate-not-trusted": "set the site's `caFile` to its pve-root-ca.pem, and use a name that it holds",
    "no-answer": "check the site's `endpoint`, the route to it and the hosts' firewall",
}

Row = dict[str, Any]
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Login:
    """Holds a site's endpoints, and either a token or a user's name and password."""

    endpoints: tuple[str, ...]
    # A file of CAs to verify with. None verifies nothing.
    verify: str | None
    token: str | None = field(default=None, repr=False)
    username: str | None = None
    password: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class _Route:
    """Says where a request goes, how long it may take, and how it is authorised there."""

    endpoint: str
    # In seconds. A pair is for connecting, and for the reply.
    timeout: float | tuple[float, float]
    headers: dict[str, str] = field(default_factory=dict, repr=False)


def login_for(site: ProxmoxSettings) -> Login:
    """Resolves the site's secrets, and checks that its CA file can be read."""
    if site.ca_file:
        certificates_in(site.ca_file)
    return Login(
        tuple(site.endpoints),
        None if site.insecure else str(site.ca_file or system_bundle()),
        secrets.resolve(site.token, "the Proxmox token") if site.token else None,
        site.username,
        secrets.resolve(site.password, "the Proxmox password") if site.password else None,
    )


def escape(segment: object) -> str:
    return quote(str(segment), safe="")


def in_parallel(ask: Callable[[T], R], subjects: Iterable[T], at_once: int = 6) -> list[R]:
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(ask, subjects))


class Proxmox:
    """Is a session with one site's API. Its methods return the reply's `data`, or raise ProxmoxError."""

    def __init__(self, login: Login, preferred: str | None = None) -> None:
        """`preferred` is the one of the login's endpoints to try first."""
        self.login = login
        self.principal = _principal(login)
        self._session = session_trusting(login.verify) if login.verify else requests.Session()
        self._tickets: dict[str, dict[str, str]] = {}
        self._failover = Failover(login.endpoints, self._standing_of, preferred)
        self._has_others = len(login.endpoints) > 1

    def close(self) -> None:
        self._session.close()

    @property
    def endpoint(self) -> str:
        """The endpoint that the next request goes to. It raises if there are several, and none answers."""
        return self._failover.endpoint()

    def cluster_status_at(self, endpoint: str) -> list[Row]:
        """Asks this very endpoint for its view of the cluster, once, and does not wait long."""
        status: list[Row] = self._request(_Route(endpoint, _FAILOVER_SECONDS), "GET", "/cluster/status", {})
        return status

    def get(self, path: str, /, **parameters: Any) -> Any:
        return self.call("GET", path, parameters)

    def find(self, path: str, /, **parameters: Any) -> Any:
        """Reads an object. Returns None only when Proxmox itself says that there is no such thing."""
        return self._call_unless_absent("GET", path, parameters)

    def remove(self, path: str, /, **parameters: Any) -> Any:
        """Deletes an object, and succeeds if it is gone already."""
        return self._call_unless_absent("DELETE", path, parameters)

    def post(self, path: str, /, **parameters: Any) -> Any:
        return self.call("POST", path, parameters)

    def put(self, path: str, /, **parameters: Any) -> Any:
        return self.call("PUT", path, parameters)

    def wait_for_task(self, upid: str | None, purpose: str) -> None:
        """Waits for a task, and raises unless it succeeds. That it was accepted proves nothing."""

        def still_running() -> list[str]:
            status = self.get(f"/nodes/{upid.split(':')[1]}/tasks/{escape(upid)}/status") if upid else None
            if status and status["status"] != "stopped":
                return [f"task {upid} is still running"]
            if status and not status["exitstatus"].startswith(("OK", "WARNINGS")):
                raise ProxmoxError(f"Proxmox failed to {purpose}: {status['exitstatus']}")
            return []

        wait_until(still_running, time.time() + _TASK_SECONDS, f"Proxmox did not {purpose} in time.")

    @tenacity.retry(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, ProxmoxError) and error.transient),
        stop=tenacity.stop_after_attempt(5),
        wait=tenacity.wait_exponential_jitter(multiplier=0.25, jitter=0.25),
        reraise=True,
    )
    def call(self, method: str, path: str, parameters: dict[str, Any]) -> Any:
        """Sends a request, and retries it after a failure that may pass.

        A write may be repeated after a lost reply, so every caller must cope with finding it done. One that
        times out is not repeated, at any endpoint, since the first host may still be at work on it.
        """
        return self.call_once(method, path, parameters)

    def call_once(self, method: str, path: str, parameters: dict[str, Any]) -> Any:
        """Sends a request, and never repeats it."""
        endpoint = self.endpoint
        timeout = (_FAILOVER_SECONDS, _REQUEST_SECONDS) if self._has_others else _REQUEST_SECONDS
        try:
            return self._request(_Route(endpoint, timeout), method, path, parameters)
        except ProxmoxError as error:
            if self._has_others and _blames_the_endpoint(error):
                self._failover.distrust(endpoint)
                error.transient = error.transient or method == "GET" or _had_no_effect(error)
            raise

    def _standing_of(self, endpoint: str) -> Standing:
        try:
            return standing_in(self.cluster_status_at(endpoint))
        except ProxmoxError as error:
            if error.status != 403:
                raise
        return Standing.UNKNOWN

    def _request(self, route: _Route, method: str, path: str, parameters: dict[str, Any]) -> Any:
        request, outcome = f"{method} {path}", "failed"
        try:
            reply = self._send(method, path, parameters, replace(route, headers=self._authorization(route)))
            outcome = str(reply.status_code)
            return self._data(route.endpoint, request, reply)
        except requests.RequestException as error:
            raise _connection_error(route.endpoint, error) from error
        finally:
            trace("proxmox", request, outcome)

    def _send(self, method: str, path: str, parameters: dict[str, Any], route: _Route) -> requests.Response:
        query, form = (parameters, None) if method in ("GET", "DELETE") else (None, parameters)
        return self._session.request(
            method,
            f"{route.endpoint}/api2/json{path}",
            params=query,
            data=form,
            headers=route.headers,
            # Keeps ~/.netrc from replacing the token.
            auth=lambda request: request,
            timeout=route.timeout,
            verify=bool(self.login.verify),
            allow_redirects=False,
        )

    def _authorization(self, route: _Route) -> dict[str, str]:
        if self.login.token:
            return {"Authorization": f"PVEAPIToken={self.login.token}"}
        if route.endpoint not in self._tickets:
            form = {"username": self.login.username, "password": self.login.password}
            reply = self._send("POST", "/access/ticket", form, route)
            issued = self._data(route.endpoint, "POST /access/ticket", reply)
            if issued.get("NeedTFA"):
                raise InputError(
                    f"{self.principal} needs a second factor. Use a `token` of that user instead."
                )
            self._tickets[route.endpoint] = {
                "Cookie": f"PVEAuthCookie={escape(issued['ticket'])}",
                "CSRFPreventionToken": issued["CSRFPreventionToken"],
            }
        return self._tickets[route.endpoint]

    def _data(self, endpoint: str, request: str, reply: requests.Response) -> Any:
        try:
            body = dict(reply.json())
        except (ValueError, TypeError):
            body = {}
        if reply.status_code != 200:
            # Before 9, the reason is only in the status line, which a reverse proxy may replace.
            reason = str(body.get("message") or reply.reason).strip()
            raise self._error_from_reply(endpoint, request, reply.status_code, reason, body.get("errors"))
        if "data" not in body:
            message = f"{endpoint} is not a Proxmox API; check the site's `endpoint`."
            raise ProxmoxError(message, code="not-proxmox")
        return body["data"]

    def _call_unless_absent(self, method: str, path: str, parameters: dict[str, Any]) -> Any:
        try:
            return self.call(method, path, parameters)
        except ProxmoxError as error:
            if error.status == 500 and _ABSENT.search(error.reason):
                return None
            raise

    def _error_from_reply(
        self, endpoint: str, request: str, status: int, reason: str, errors: Any
    ) -> ProxmoxError:
        who, lacking = self.principal, missing_privilege(f"{reason}\n{request}")
        if isinstance(errors, dict) and status == 400:
            reason = "; ".join(f"{name}: {str(problem).strip()}" for name, problem in errors.items())
        message = {
            401: f"{endpoint} refused the login of {who}. Check its secret and its expiry.",
            403: f"{who} lacks {lacking}, for {request}. `tenantry doctor` prints the command that grants it."
            if lacking
            else f"Proxmox does not let {who} {request}: {reason}. docs/tokens.md lists its rights.",
        }.get(status, f"Proxmox answered {request} with {status}: {reason}")
        transient = status in _GATEWAY_FAILURES or (status == 500 and "timeout" in reason)
        return ProxmoxError(message, status, reason, transient=transient)


def _connection_error(endpoint: str, error: requests.RequestException) -> ProxmoxError:
    code = connection_error_code(error)
    is_proxy = isinstance(error, requests.exceptions.ProxyError)
    remedy = "that is the proxy's doing, so check https_proxy and no_proxy" if is_proxy else _REMEDIES[code]
    message = f"{NEEDED}{connection_failure(endpoint, error)}; {remedy}."
    return ProxmoxError(message, code=code, transient="Connection aborted" in str(error))


def _blames_the_endpoint(error: ProxmoxError) -> bool:
    """Says whether another endpoint might have done better."""
    return error.status in (0, *_PROXY_FAILURES) or _NO_QUORUM in error.reason


def _had_no_effect(error: ProxmoxError) -> bool:
    """Says whether a request was refused, or never sent. One that got no reply may still be at work."""
    wrapped = error.__cause__.args if error.__cause__ else ()
    # To urllib3, every failure to connect is a kind of timeout.
    never_connected = any(isinstance(getattr(each, "reason", None), ConnectTimeoutError) for each in wrapped)
    return never_connected or error.code == "certificate-not-trusted" or _NO_QUORUM in error.reason


def _principal(login: Login) -> str:
    if login.token is None:
        return login.username or ""
    if found := re.fullmatch(r"([^\s:/]+@[^\s@!]+![^\s=]+)=[!-~]+", login.token):
        return found[1]
    raise InputError("The Proxmox token must have the form USER@REALM!NAME=SECRET.")
