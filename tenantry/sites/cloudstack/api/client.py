"""Sends requests through the library `cs`, and gives the API's rows as they are.

A list that names no project leaves out all that projects own, and says nothing of it. So a session has its
project, and gives it to every such list. A change returns only when its job has ended, and is never sent
twice: after a lost answer, `repeating` has its caller look first. No error holds a key or user data.
"""

import copy
import itertools
import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import requests

from tenantry.clients import connections, request_log, secrets, waiting
from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.findings import shortened
from tenantry.fleet.schema.values import SecretRef
from tenantry.sites.cloud.api.extras import MissingExtraError
from tenantry.sites.cloud.api.pacing import PacedClient
from tenantry.sites.cloudstack.api.errors import NO_ANSWER, PASSING, THROTTLED, CloudStackError, error_for
from tenantry.sites.cloudstack.plan.snapshot import AccountType, Caller
from tenantry.sites.cloudstack.settings import CloudStackSettings, KeyPair

Row = dict[str, Any]
T = TypeVar("T")

# As a session's project: all those of which its account is a member.
EVERY_PROJECT = "-1"
ACCOUNT_TYPES: Mapping[int, AccountType] = {0: "user", 1: "root", 2: "domain-admin"}

_PROJECTS_LISTS = frozenset(
    {
        *("listNetworks", "listPublicIpAddresses", "listFirewallRules", "listEgressFirewallRules"),
        *("listLoadBalancerRules", "listAffinityGroups", "listTemplates", "listVirtualMachines"),
        *("listVolumes", "listResourceLimits", "listProjectAccounts"),
    }
)
_SECRET_PARAMETERS = ("userdata", "password")
# Printable, without a quote or a backslash.
_KEY = re.compile(r"[!#-\[\]-~]+")
_TIMEOUT_SECONDS = 60
# A network's first VM waits for the virtual router, and for its template to be copied.
JOB_SECONDS = 1800
_LIST_ATTEMPTS = 3
_PENDING, _SUCCEEDED = 0, 1
_MAX_MESSAGE_LENGTH = 400


class CloudStack(PacedClient):
    """A session with one account's key."""

    title = "CloudStack"
    pauses = (0.05, 0.1, 0.3, 0.5, 1.0, 1.0, 2.0, 2.0, 3.0, 5.0)

    def __init__(
        self, endpoint: str, key: str, secret: str, ca_file: Path | None = None, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        try:
            import cs
        except ModuleNotFoundError:
            raise MissingExtraError("cloudstack", "cs") from None
        self.endpoint, self.clock, self.project_id = endpoint, clock, ""
        self._ca_file, self._keys = ca_file, (key, secret)
        if ca_file:
            connections.certificates_in(ca_file)
        session = connections.session_trusting(str(ca_file or connections.system_bundle()))
        # A redirect would take user data to another server.
        session.max_redirects = 0
        self._library = cs.CloudStack(
            endpoint, key, secret, timeout=_TIMEOUT_SECONDS, method="post", session=session
        )
        self._refusal = cs.CloudStackException

    def within(self, project_id: str) -> Self:
        session = copy.copy(self)
        session.project_id = project_id
        return session

    def with_key(self, key: str, secret: str) -> "CloudStack":
        return CloudStack(self.endpoint, key, secret, self._ca_file, self.clock)

    @cached_property
    def caller(self) -> Caller:
        """The key's account. Without `listall`, even an admin is shown only that one's users."""
        if not (users := self.list("listUsers")):
            raise TenantryError(
                f"{self.endpoint} does not say whose key this is. Check the site's `endpoint`."
            )
        user = users[0]
        account_type = ACCOUNT_TYPES.get(user["accounttype"], "user")
        return Caller(
            user["account"], account_type, user["domainid"], any("secretkey" in each for each in users)
        )

    def get(self, command: str, **parameters: object) -> Row:
        """Sends a request that changes nothing, and so may be repeated."""
        return self.repeating(lambda: self._send(command, parameters))

    def list(self, command: str, **parameters: object) -> list[Row]:
        """Returns the rows of every page. Only the first shows how long the site lets a page be."""
        if command in _PROJECTS_LISTS:
            if not self.project_id:
                raise AssertionError(f"{command} would hide all that a project owns")
            parameters["projectid"] = self.project_id
        for _ in range(_LIST_ATTEMPTS):
            first = self.get(command, **parameters)
            rows, count = _rows_in(first), first.get("count", 0)
            page_size, answer = len(rows), first
            for page in itertools.count(2):
                # A row that goes meanwhile pulls another onto a page that was read already.
                if answer.get("count", 0) != count:
                    break
                if len(rows) >= count or not _rows_in(answer):
                    return rows
                answer = self.get(command, **parameters, page=page, pagesize=page_size)
                rows = [*rows, *_rows_in(answer)]
        raise error_for(f"CloudStack's answer to {command} kept changing while it was read", NO_ANSWER)

    def change(self, command: str, **parameters: object) -> Row:
        """Returns the result, once the job has ended if there is one."""
        for polls in itertools.count():
            try:
                answer = self._send(command, parameters)
                break
            except CloudStackError as error:
                if error.status != THROTTLED or polls >= len(self.pauses):
                    raise
                self.pause(polls, "CloudStack's rate limit")
        if "jobid" not in answer:
            return answer
        job = self._ended(answer["jobid"], command)
        result: Row = job.get("jobresult") or {}
        if job["jobstatus"] != _SUCCEEDED:
            raise self._failure(f"CloudStack failed to {command}", result, job["jobresultcode"], parameters)
        return result

    def repeating(self, attempt: Callable[[], T]) -> T:
        """Tries again after a failure that passes. An attempt must look before it changes anything."""
        return self.retrying(
            attempt, lambda error: isinstance(error, CloudStackError) and error.status in PASSING
        )

    def settle(self, ids: Collection[str], progress: waiting.Progress = lambda _: None) -> bool:
        """Waits for this account's jobs on these objects, and says whether there were any."""
        jobs = self.list("listAsyncJobs") if ids else []
        pending = [
            each for each in jobs if each["jobstatus"] == _PENDING and each.get("jobinstanceid") in ids
        ]
        for job in pending:
            command = job["cmd"].rpartition(".")[2]
            progress(f"waiting: CloudStack is still at {command}")
            self._ended(job["jobid"], command)
        return bool(pending)

    def _ended(self, job_id: str, command: str) -> Row:
        polls = self.polls(f"CloudStack to end job {job_id} ({command})", JOB_SECONDS)
        answers = (self.get("queryAsyncJobResult", jobid=job_id) for _ in polls)
        return next(each for each in answers if each["jobstatus"] != _PENDING)

    def _send(self, command: str, parameters: Mapping[str, object]) -> Row:
        request = f"POST {self.endpoint} {command}"
        try:
            answer = getattr(self._library, command)(**parameters)
        except self._refusal as error:
            status, said = error.response.status_code, getattr(error, "error", None)
            request_log.trace("cloudstack", request, status)
            if not isinstance(said, dict):
                problem = f"CloudStack is needed, but {self.endpoint} does not answer as its API does"
                raise error_for(problem, status if status in PASSING else 404) from None
            verb = "could not serve" if status in PASSING else "refused"
            raise self._failure(f"CloudStack {verb} {command}", said, status, parameters) from None
        except requests.RequestException as error:
            request_log.trace("cloudstack", request, "failed")
            raise _connection_failure(self.endpoint, error) from None
        request_log.trace("cloudstack", request, 200)
        return answer if isinstance(answer, dict) else {}

    def _failure(
        self, heading: str, said: Row, status: int, parameters: Mapping[str, object]
    ) -> CloudStackError:
        text = str(said.get("errortext", "it gave no reason"))
        for secret in (*self._keys, *filter(None, map(parameters.get, _SECRET_PARAMETERS))):
            text = text.replace(str(secret), "[secret]")
        # A complaint may quote only a part of the user data, or quote it encoded once more.
        text = re.sub(r"[A-Za-z0-9+/=%]{60,}", "[secret]", " ".join(text.split()))
        return error_for(
            f"{heading}: {shortened(text, _MAX_MESSAGE_LENGTH).rstrip('.')}", said.get("errorcode", status)
        )


def _connection_failure(endpoint: str, error: requests.RequestException) -> CloudStackError:
    problem = f"CloudStack is needed, but {connections.connection_failure(endpoint, error)}"
    code = connections.connection_error_code(error)
    if code == "certificate-not-trusted":
        problem += "; set the site's `caFile` to the CA that signed it"
    elif "WRONG_VERSION_NUMBER" in problem:
        problem = f"CloudStack is needed, but {endpoint} has no TLS at that port; correct `endpoint`"
    return error_for(problem, NO_ANSWER, code=code)


def _rows_in(answer: Row) -> list[Row]:
    """An answer has one array, under a key that differs by command. An empty one has none."""
    return next((each for each in answer.values() if isinstance(each, list)), [])


def connect(site: CloudStackSettings) -> CloudStack:
    """Opens the site with the key that fleet.yaml names."""
    return CloudStack(site.endpoint, *read_keys(site, "the CloudStack key"), site.ca_file)


def read_keys(pair: CloudStackSettings | KeyPair, purpose: str) -> tuple[str, str]:
    """Returns the API key and the secret key. Both also go between quotes into the controllers' file."""

    def read(reference: SecretRef) -> str:
        if not _KEY.fullmatch(value := secrets.resolve(reference, purpose)):
            raise InputError(f"{reference} has a space or a character that no key has. Copy it again.")
        return value

    return read(pair.api_key), read(pair.secret_key)


def connect_by_environment(endpoint: str, tenant: str) -> CloudStack:
    """Does the same inside the provider, provided that the environment is set for the stack's site."""
    key, secret = os.environ.get("CLOUDSTACK_KEY"), os.environ.get("CLOUDSTACK_SECRET")
    # A refresh or a destroy runs no program, so only this keeps a key from going to another endpoint.
    if not (key and secret) or os.environ.get("CLOUDSTACK_ENDPOINT") != endpoint:
        raise InputError(
            f"This stack is on {endpoint}, and the environment is not set for that site. Run: "
            f'eval "$(tenantry env {tenant})". If the endpoint has moved, run `up` first, without --refresh.'
        )
    return _session(endpoint, key, secret)


@cache
def _session(endpoint: str, key: str, secret: str) -> CloudStack:
    return CloudStack(endpoint, key, secret)
